"""Parse the YAML that people and kubectl write, within limits. JSON is read as YAML."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import webencodings
import yaml

from agent.core.errors import InputError

MAX_CONFIG_BYTES = 1024 * 1024  # for another program's configuration
MAX_DEPTH = 100
MAX_ALIASES = 32  # each can multiply the document's size
# PyYAML is slow, so a long file is read on only while it keeps yielding Kubernetes objects.
MAX_VALUES_PER_OBJECT = 25_000
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_HINTS = {
    r"\t": "Use spaces, not tabs.",
    r"^```": "Remove the ``` lines that came with the pasted text.",
    r"(^|\s)/[/*]": "JSON has no comments: remove it.",
}


class MalformedError(InputError):
    """No program could read this file. A plain InputError is about a limit or rule of ours."""


def parse_documents(data: bytes, max_bytes: int = MAX_CONFIG_BYTES) -> list[Any]:
    """Return every document in a configuration file that is not empty."""
    if len(data) > max_bytes:
        raise InputError(f"it is larger than {max_bytes >> 10} KiB", "Is this the right file?")
    return parse_yaml(decode(data))


def decode(data: bytes) -> str:
    """Decode UTF-8, or the UTF-16 that PowerShell and Notepad write."""
    try:
        return webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise MalformedError(f"line {line} is not UTF-8 text", "Save it as UTF-8.") from error


def parse_yaml(text: str) -> list[Any]:
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, which PyYAML refuses
    try:
        return [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        message = f"line {line}: not valid YAML or JSON: {error.problem}"
        raise MalformedError(message, syntax_hint(text, line)) from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise MalformedError(f"line {line} has a control code", "Save it as UTF-8.") from error
    except (ValueError, LookupError) as error:  # from PyYAML's constructors of scalars
        raise InputError(f"it holds a malformed value: {error}", "Put it in quotes.") from error


def syntax_hint(text: str, line: int) -> str:
    """Suggest a remedy for a syntax error. Its cause is often on one of the two lines before."""
    near = "\n".join(text.split("\n", line)[max(0, line - 3) : line])
    hints = (hint for sign, hint in _HINTS.items() if re.search(sign, near, re.MULTILINE))
    return next(hints, "Mend the syntax.")


def refuse_repeated_keys(keys: Iterable[str]) -> None:
    for key, times in Counter(keys).items():
        if times > 1:
            raise InputError(f"{key} is given twice", "Keep one of them.")


class MisleadingNumber(int):
    """A number that YAML does not read as it looks: 060 is 48, and 1:30 is 90."""

    spelled = ""

    def __repr__(self) -> str:
        return self.spelled


class _ConstructedNode(yaml.Node):
    """A node whose value is already a Python object."""


class _Loader(yaml.SafeLoader):
    depth = 0
    aliases = 0
    values_since_object = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self.depth += 1
        self.aliases += self.check_event(yaml.AliasEvent)
        self.values_since_object += 1
        if self.depth > MAX_DEPTH:
            raise InputError(TOO_DEEP)
        if self.aliases > MAX_ALIASES:
            raise InputError(f"it has more than {MAX_ALIASES} aliases", "Write the values out.")
        if self.values_since_object > MAX_VALUES_PER_OBJECT:
            message = f"it has more than {MAX_VALUES_PER_OBJECT:,} YAML values in one object"
            raise InputError(message, "Is this the right file?")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return self._finish_mapping(node) if isinstance(node, yaml.MappingNode) else node

    def _finish_mapping(self, node: yaml.MappingNode) -> yaml.Node:
        # Merges have not been applied yet, so a key that overrides a merged one is no repeat.
        entries = [(k.value, value) for k, value in node.value if isinstance(k, yaml.ScalarNode)]
        refuse_repeated_keys(key for key, _ in entries)
        metadata = dict(entries).get("metadata")
        fields = metadata.value if isinstance(metadata, yaml.MappingNode) else []
        if not any(key.value == "name" for key, _ in fields):
            return node  # it is not a Kubernetes object
        self.values_since_object = 0
        if self.anchors:  # a later merge may need this object's nodes
            return node
        # Nodes take several times the memory of their values, so those of each object are freed.
        return _ConstructedNode(node.tag, self.construct_document(node), node.start_mark, None)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if isinstance(node, _ConstructedNode):
            return node.value
        return super().construct_object(node, deep)

    def scan_plain(self) -> yaml.ScalarToken:
        # Text from a web page has no-break spaces, which YAML takes for part of a key or a value.
        token: yaml.ScalarToken = super().scan_plain()
        if token.value.startswith(("\xa0", "-\xa0")) or ":\xa0" in token.value.split(" ")[0]:
            line = token.start_mark.line + 1
            raise InputError(f"line {line} has a no-break space", "Type a plain space there.")
        return token

    def construct_whole_number(self, node: yaml.ScalarNode) -> int:
        if len(node.value) > 100:  # Python could neither print it nor make a float of it
            raise ValueError("a number is too long")
        number = self.construct_yaml_int(node)
        if not re.fullmatch(r"[-+]?0\d+|.*:.*", node.value) or abs(number) < 8:
            return number
        misleading = MisleadingNumber(number)
        misleading.spelled = node.value
        return misleading


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_whole_number)
# Kubernetes reads these as text, and kubectl prints "=" and "2025-13-45" with no quotes.
for _tag in ("timestamp", "value", "merge"):
    _Loader.yaml_constructors[f"tag:yaml.org,2002:{_tag}"] = _Loader.construct_yaml_str
