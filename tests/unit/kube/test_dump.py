import io
import json
import tracemalloc

import pytest
import yaml

from agent.core.documents import MAX_DEPTH
from agent.core.errors import InputError
from agent.kube import dump


def read(text, encoding="utf-8"):
    return dump.read_objects(io.BytesIO(text.encode(encoding)))


def listing(count, **metadata):
    items = [{"metadata": {"name": f"pod-{number}", **metadata}} for number in range(count)]
    return json.dumps({"apiVersion": "v1", "items": items, "kind": "List"}, indent=4)


def as_yaml(text):
    return yaml.dump(json.loads(text), Dumper=yaml.CSafeDumper)


def peak_memory(text):
    stream = io.BytesIO(text.encode())
    tracemalloc.start()
    try:
        dump.read_objects(stream)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


SMALL = listing(3)


def test_yaml_of_2000_pods_and_11_mib_gives_what_its_json_does():
    text = listing(2000, annotations={"note": "x" * 5800})
    assert len(as_yaml(text)) > 11 * 2**20
    assert read(as_yaml(text)) == json.loads(text)["items"]


def test_kubectls_flow_style_is_read():
    kyaml = '---\n{\n  items: [{\n    metadata: {\n      name: "web",\n    },\n  }],\n}\n'
    assert read(kyaml) == read(kyaml.removeprefix("---")) == [{"metadata": {"name": "web"}}]


def test_managed_fields_in_json_are_not_kept_in_memory():
    managed = [{"fieldsV1": {"f:status": {f"f:field{n}": {".": {}} for n in range(200)}}}]
    text = listing(200, managedFields=managed)
    assert peak_memory(text) < 1.5 * len(text)


def test_yamls_nodes_are_not_kept_in_memory():
    text = as_yaml(listing(200, labels={f"label-{n}": "value" for n in range(20)}))
    assert peak_memory(text) < 15 * len(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [SMALL, as_yaml(SMALL)], ids=["json", "yaml"])
def test_kubectls_warnings_above_a_dump_are_passed_over(text, encoding):
    warned = f"Warning: v1 Endpoints is deprecated: use slices\nWarning: another\n{text}"
    assert read(warned, encoding) == json.loads(SMALL)["items"]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (SMALL[:-2], "cut short"),
        (SMALL[:-4], "cut short"),
        (SMALL + SMALL, "jq -s"),
        ("Warning: old\n" + SMALL.replace('"v1",', '"v1"'), "line 4: not valid JSON"),
        (SMALL.replace('"v1",', '"v1", // why'), "line 2: .*JSON has no comments"),
        (SMALL.replace('"List"', '"List",'), "Remove the comma"),
        ('{"items": [{},\n]}', "Remove the comma"),
        ('{"items": [], "items": []}', "items is given twice"),
        ('{"items": ' + "9" * 5000 + "}", "number that is too long"),
        ('{"items": ' + "[" * 100_000, "nested more than 100 levels"),
        ('{"items": ' + "[" * MAX_DEPTH + "]" * MAX_DEPTH + "}", "nested more than 100 levels"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_json_is_refused_by_its_cause(text, says):
    with pytest.raises(InputError, match=says):
        read(text)


@pytest.mark.parametrize("entry", ["a,", "[],", "{a: 1},", "{metadata: {}},"])
def test_a_2_mb_flow_list_is_refused_before_its_end_is_read(entry):
    with pytest.raises(InputError, match="more than 25,000 YAML values"):
        read("[" + entry * (2_000_000 // len(entry)) + "} a syntax error")


@pytest.mark.parametrize(
    ("limit", "text", "says"),
    [
        ("MAX_DUMP_BYTES", SMALL, "larger than .*--field-selector"),
        ("MAX_JSON_VALUES", SMALL, "more than 10 values.*--field-selector"),
        ("MAX_YAML_LENGTH", as_yaml(SMALL), "YAML is read up to .*-o json"),
    ],
    ids=["bytes", "values", "yaml"],
)
def test_past_a_limit_the_message_says_what_to_dump_instead(monkeypatch, limit, text, says):
    monkeypatch.setattr(dump, limit, 10)
    with pytest.raises(InputError, match=says):
        read(text)
