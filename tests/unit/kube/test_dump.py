"""Dumps that are too large to parse whole."""

import json
import tracemalloc

import pytest

from agent.core.errors import InputError
from agent.kube import dump
from agent.kube.podjson import parse_dump


def item(number, node="n1"):
    padding = {"annotations": {"note": "é" + "x" * 20_000}}
    return {"metadata": {"name": f"pod-{number}", **padding}, "spec": {"nodeName": node}}


def listing(count):
    items = [item(number, f"n{number % 10}") for number in range(count)]
    return json.dumps({"apiVersion": "v1", "items": items, "kind": "List"}, indent=4)


LARGE = listing(600)  # three windows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_large_dump_gives_what_a_small_one_would(encoding):
    names = [pod.name for pod in parse_dump(LARGE.encode(encoding), "n3")]
    assert names == [f"pod-{number}" for number in range(3, 600, 10)]


def test_memory_does_not_grow_with_the_bulk_of_the_pods():
    data = listing(3000).encode()
    tracemalloc.start()
    try:
        assert len(parse_dump(data, "n1")) == 300
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < len(data) * 0.6


@pytest.mark.parametrize("text", [listing(10), LARGE], ids=["small", "large"])
def test_kubectls_warnings_above_the_json_are_passed_over(text):
    warned = f"Warning: v1 Endpoints is deprecated: use slices\nWarning: another\n{text}"
    assert parse_dump(warned.encode(), "n1") == parse_dump(text.encode(), "n1")


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (LARGE[:-100_000], "cut short"),
        (LARGE[:-2], "cut short"),
        (LARGE + "{}", "Extra data"),
        (LARGE.replace('"pod-599",', '"pod-599"'), "line 6596: not valid JSON"),
        ("[" + "[]," * 11_000_000, "[] is not a Pod"),
        ("[]," * 11_000_000, "Extra data"),
        ('{"other": [' + "0," * 11_000_000, "an object of over 4 MiB"),
        ("[" * 3_000_000, "too deep"),
        ("- a\n" * 1_000_000, "Save it as JSON"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_bad_large_dump_is_refused_by_its_cause(text, says):
    with pytest.raises(InputError) as refusal:
        parse_dump(text.encode(), "n1")
    assert says in str(refusal.value)


def test_past_the_limit_the_message_says_how_to_dump_less(monkeypatch):
    monkeypatch.setattr(dump, "MAX_DUMP_BYTES", 1024 * 1024)
    with pytest.raises(InputError, match=r"--field-selector spec\.nodeName="):
        parse_dump(LARGE.encode())
