import pytest

from agent.core.text import count, printable, seconds


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("café [bold] 日本", "café [bold] 日本"),
        ("a\nb\r\t", r"a\nb\r\t"),
        ("\x1b[2J\x9b", r"\x1b[2J\x9b"),
        ("a\u202eb\u2028", r"a\u202eb\u2028"),
        ("\udcff", r"\udcff"),
    ],
)
def test_only_what_could_act_on_a_terminal_is_escaped(given, shown):
    assert printable(given) == shown


@pytest.mark.parametrize(
    ("value", "shown"), [(0, "0s"), (30.0, "30s"), (1.26, "1.3s"), (86415, "86415s")]
)
def test_seconds_have_one_decimal_at_most(value, shown):
    assert seconds(value) == shown


def test_only_one_is_singular():
    assert [count(n, "pod") for n in range(3)] == ["0 pods", "1 pod", "2 pods"]
