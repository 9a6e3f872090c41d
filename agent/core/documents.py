"""Parse the YAML and JSON that people write, within limits."""

import contextlib
import json
import re
from typing import Any

import yaml

from agent.core.errors import InputError

MAX_DEPTH = 100
# A full node's pods fit, with their managed fields. Pure Python takes some seconds a MiB.
MAX_YAML_BYTES = 2 * 1024 * 1024
MAX_CONFIG_BYTES = 1024 * 1024  # for another program's configuration
MAX_ALIASES = 32  # each can multiply the document's size
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_HINTS = {
    r"character '\t'": "Use spaces, not tabs.",
    "character '`'": "Remove the ``` lines that came with the pasted text.",
}


def parse_documents(data: bytes, max_bytes: int = MAX_CONFIG_BYTES) -> list[Any]:
    """Every document in the file that is not empty."""
    if len(data) > max_bytes:
        raise InputError(f"it is larger than {_size(max_bytes)}", "Is this the right file?")
    try:
        # JSON first: it is far quicker, and it allows tabs where YAML does not.
        documents = [require_shallow(json.loads(data, object_pairs_hook=_unique))]
    except RecursionError as error:
        raise InputError(_TOO_DEEP) from error
    except json.JSONDecodeError as error:
        like_json = error.doc.lstrip().startswith(("{", "//", "/*"))
        documents = _parse_loose_json(data, error) if like_json else _parse_yaml(data)
    except ValueError:
        documents = _parse_yaml(data)
    return [document for document in documents if document is not None]


def _size(limit: int) -> str:
    return f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"


def require_shallow(document: object) -> object:
    level = [document]
    for _ in range(MAX_DEPTH):
        nests = (v.values() if type(v) is dict else v for v in level if isinstance(v, dict | list))
        if not (level := [child for nest in nests for child in nest]):
            return document
    raise InputError(_TOO_DEEP)


def _parse_loose_json(data: bytes, error: json.JSONDecodeError) -> list[Any]:
    """YAML forgives a trailing comma or a bare key, but JSON's complaint is the clearer one."""
    rest = error.doc[error.pos :].strip()
    if not rest or error.msg.startswith("Unterminated"):
        raise InputError("its JSON is cut short", "Save the whole of it again.") from error
    with contextlib.suppress(InputError):
        return _parse_yaml(data)
    hint = "Mend the syntax."
    if rest.startswith(("//", "/*")):
        hint = "JSON has no comments: remove it."
    elif error.msg == "Extra data":
        hint = "Keep one object, or join them into a list with 'jq -s'."
    raise InputError(f"line {error.lineno}: not valid JSON: {error.msg}", hint) from error


def _parse_yaml(data: bytes) -> list[Any]:
    if len(data) > MAX_YAML_BYTES:
        raise InputError(f"YAML is read up to {_size(MAX_YAML_BYTES)}", "Save it as JSON.")
    try:
        return list(yaml.load_all(data, _Loader))
    except yaml.MarkedYAMLError as error:
        place = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hints = (hint for sign, hint in _HINTS.items() if sign in str(error.problem))
        hint = next(hints, "Mend the syntax.")
        raise InputError(f"{place}not valid YAML or JSON: {error.problem}", hint) from error
    except yaml.YAMLError as error:
        raise InputError(
            "it is not plain UTF-8 text", "Save it as UTF-8, with no control codes."
        ) from error
    except (ValueError, LookupError, AttributeError) as error:  # PyYAML's scalar constructors
        raise InputError(f"it holds a malformed value: {error}", "Put it in quotes.") from error


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        _refuse_repeats([key for key, _ in pairs])
    return mapping


JSON = json.JSONDecoder(object_pairs_hook=_unique)


def _refuse_repeats(keys: list[str]) -> None:
    seen = set()
    for key in keys:
        if key in seen:
            raise InputError(f"{key} is given twice", "Keep one of them.")
        seen.add(key)


class OddNumber(int):
    """One that YAML does not read as it looks: 060 is 48, and 1:30 is 90."""

    spelled = ""

    def __repr__(self) -> str:
        return self.spelled


class _Loader(yaml.SafeLoader):
    depth = 0
    aliases = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self.depth += 1
        self.aliases += self.check_event(yaml.AliasEvent)
        if self.depth > MAX_DEPTH:
            raise InputError(_TOO_DEEP)
        if self.aliases > MAX_ALIASES:
            raise InputError(f"it has more than {MAX_ALIASES} aliases", "Write the values out.")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def compose_mapping_node(self, anchor: dict[Any, yaml.Node]) -> yaml.MappingNode:
        # Here, and not once merges have been applied: to override a merged key is no repeat.
        node = super().compose_mapping_node(anchor)
        _refuse_repeats([k.value for k, _ in node.value if isinstance(k, yaml.ScalarNode)])
        return node

    def scan_plain(self) -> yaml.ScalarToken:
        # Text pasted from a web page. YAML would take the space for part of a key or a value.
        token: yaml.ScalarToken = super().scan_plain()
        if token.value.startswith(("\xa0", "-\xa0")) or ":\xa0" in token.value.split(" ")[0]:
            line = token.start_mark.line + 1
            raise InputError(f"line {line} has a no-break space", "Type a plain space there.")
        return token

    def construct_whole_number(self, node: yaml.ScalarNode) -> int:
        number = self.construct_yaml_int(node)
        if not re.fullmatch(r"[-+]?0\d+|.*:.*", node.value) or abs(number) < 8:
            return number
        odd = OddNumber(number)
        odd.spelled = node.value
        return odd


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_whole_number)
