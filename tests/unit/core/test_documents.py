import pytest

from agent.core.documents import MAX_ALIASES, MAX_DEPTH, MAX_VALUES_PER_OBJECT, parse_documents
from agent.core.errors import InputError


def parse(text):
    return parse_documents(text if isinstance(text, bytes) else text.encode(), 8 * 1024 * 1024)


def test_empty_documents_are_dropped():
    assert parse("---\n---\na: 1\n---\n# none\n---\nb: 2") == [{"a": 1}, {"b": 2}]


def test_a_merged_key_may_be_overridden():
    text = "deep: {x: &x {<<: {k: 1}, k: 2}}\nshallow: {<<: *x}"
    assert parse(text) == [{"deep": {"x": {"k": 2}}, "shallow": {"k": 2}}]


def test_a_no_break_space_within_text_is_kept():
    assert parse("a: 5\xa0km # or\xa0so") == [{"a": "5\xa0km"}]


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("a: 1\na: 2", "a is given twice"),
        ('{"a": 1, "a": 2}', "a is given twice"),
        ("a:\n\tb: 1", "line 2: .*Use spaces, not tabs"),
        ("a: 1\nb:\xa02\nc: 3", "line 2 has a no-break space"),
        ("a:\n\xa0\xa0b: 1", "line 2 has a no-break space"),
        ("a:\n-\xa0b", "line 2 has a no-break space"),
        ("```yaml\na: 1\n```", "line 1: .*Remove the ``` lines"),
        ("a: 1\n b: 2", "line 2: not valid YAML"),
        ("a: !!bool perhaps", "malformed value.*quotes"),
        ("a: !!python/name:os.getcwd", "line 1: not valid YAML"),
        ("a: " + "9" * 5000, "malformed value"),
        ("a: 0x" + "f" * 5000, "number is too long"),
        ("a: 0" + "7" * 2000, "number is too long"),
        (b"a: 1\n# gr\xe2ce", "line 2 is not UTF-8 text. Save it as UTF-8"),
        (b"a: \x1b[1m1", "line 1 has a control code"),
        ('{"a": [1, ', "line 1: .*stream end"),
        ('{"a": "unfini', "line 1: .*end of stream"),
        ('{\n// why\n"a": 1\n}', "line 3: .*JSON has no comments"),
        ('// why\n{\n"a": 1\n}', "line 3: .*JSON has no comments"),
        ('{"a": 1}\n{"a": 2}', "line 2: not valid YAML or JSON"),
        ('{\n"a": 1\n"b": 2}', "line 3: .*expected ','"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_refused_by_its_cause(text, told):
    with pytest.raises(InputError, match=told):
        parse(text)


def test_nesting_has_a_limit():
    assert parse("[" * MAX_DEPTH + "]" * MAX_DEPTH)
    for depth in (MAX_DEPTH + 1, 100_000):
        with pytest.raises(InputError, match="nested more than 100 levels"):
            parse("[" * depth + "]" * depth)


def test_aliases_have_a_limit():
    assert len(parse("- &a x\n" + "- *a\n" * MAX_ALIASES)[0]) == MAX_ALIASES + 1
    with pytest.raises(InputError, match="more than 32 aliases"):
        parse("- &a x\n" + "- *a\n" * (MAX_ALIASES + 1))


def test_size_has_a_limit():
    assert parse_documents(b"1".ljust(2048), 2048) == [1]
    with pytest.raises(InputError, match="larger than 2 KiB"):
        parse_documents(b"1".ljust(2049), 2048)


def test_the_limit_on_values_is_for_each_object():
    half = "{metadata: {name: a}, args: [" + "x," * (MAX_VALUES_PER_OBJECT // 2) + "]},"
    assert len(parse(f"[{half * 3}]")[0]) == 3


def test_an_object_may_be_merged_into_another():
    first, second = parse("- &a {metadata: {name: a}, kind: Pod}\n- {<<: *a, metadata: {}}")[0]
    assert (first["metadata"], second) == ({"name": "a"}, {"kind": "Pod", "metadata": {}})


@pytest.mark.parametrize("text", ["=", "<<", "2025-13-45", "2025-01-02"])
def test_what_kubernetes_reads_as_text_is_text(text):
    assert parse(f"value: {text}") == [{"value": text}]
