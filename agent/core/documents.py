"""Parse the YAML and JSON that people write, within limits."""

import json
from collections.abc import Hashable
from typing import Any

import yaml

from agent.core.errors import InputError

MAX_DEPTH = 100
MAX_ALIASES = 32  # each can multiply the document's size
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


def parse_documents(data: bytes, max_bytes: int) -> list[Any]:
    """Every document in the file that is not empty."""
    if len(data) > max_bytes:
        raise InputError(f"it is larger than {max_bytes // 1024} KiB", "Is this the right file?")
    try:
        # JSON first: it is far quicker, and it allows tabs where YAML does not.
        documents = [json.loads(data, object_pairs_hook=_unique)]
    except RecursionError as error:
        raise InputError(_TOO_DEEP) from error
    except ValueError:
        documents = _parse_yaml(data)
    return [document for document in documents if document is not None]


def _parse_yaml(data: bytes) -> list[Any]:
    try:
        return list(yaml.load_all(data, _Loader))
    except yaml.MarkedYAMLError as error:
        place = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = "Use spaces, not tabs." if r"'\t'" in str(error.problem) else "Mend the syntax."
        raise InputError(f"{place}not valid YAML or JSON: {error.problem}", hint) from error
    except yaml.YAMLError as error:
        raise InputError("it is not UTF-8 text", "Save it as UTF-8.") from error
    except (ValueError, LookupError, AttributeError) as error:  # PyYAML's scalar constructors
        raise InputError(f"it holds a malformed value: {error}", "Put it in quotes.") from error


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        _refuse_repeats([key for key, _ in pairs])
    return mapping


def _refuse_repeats(keys: list[str]) -> None:
    seen = set()
    for key in keys:
        if key in seen:
            raise InputError(f"{key} is given twice", "Keep one of them.")
        seen.add(key)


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

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        if isinstance(node, yaml.MappingNode):
            _refuse_repeats([k.value for k, _ in node.value if isinstance(k, yaml.ScalarNode)])
        return super().construct_mapping(node, deep)
