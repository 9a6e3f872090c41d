"""Read the objects in what `kubectl get` printed, as JSON or as YAML."""

import json
import re
import reprlib
from typing import Any, BinaryIO

from agent.core import documents
from agent.core.errors import InputError

MAX_DUMP_BYTES = 256 * 1024 * 1024  # some 11,000 pods, with their managed fields
MAX_JSON_VALUES = 10_000_000  # tiny values would take twenty times the file's size in memory
MAX_YAML_LENGTH = 32 * 1024 * 1024  # some 6,000 pods; PyYAML takes seconds for each MiB
HOW_TO_DUMP = "Make one with 'kubectl get pods --all-namespaces -o json'."
_DUMP_LESS = "Dump one node's pods, with --field-selector spec.nodeName=NODE."
_KUBECTL_WARNINGS = re.compile(r"(?:(?:Warning:|[IWE]\d{4} \d\d:).*\n)*")
_JSON_START = re.compile(r'[\s\[]*\{\s*"')  # YAML's flow style has no quotes around its keys
_TRAILING_COMMA = re.compile(r",\s*[]}]")


def read_objects(stream: BinaryIO) -> list[Any]:
    text = _read_text(stream)
    if _JSON_START.match(text):
        found = [_parse_json(text)]
    elif len(text) > MAX_YAML_LENGTH:
        raise InputError(f"YAML is read up to {MAX_YAML_LENGTH >> 20} MiB", HOW_TO_DUMP)
    elif not (found := documents.parse_yaml(text)):
        raise InputError("it is empty", HOW_TO_DUMP)
    return [item for document in found for item in _items(document)]


def _read_text(stream: BinaryIO) -> str:
    if len(data := stream.read(MAX_DUMP_BYTES + 1)) > MAX_DUMP_BYTES:
        raise InputError(f"it is larger than {MAX_DUMP_BYTES >> 20} MiB", _DUMP_LESS)
    text = documents.decode(data)
    # kubectl's warnings land here with 2>&1. Blank lines in their place keep the line numbers.
    warnings = found[0] if (found := _KUBECTL_WARNINGS.match(text)) else ""
    return "\n" * warnings.count("\n") + text.removeprefix(warnings)


def _parse_json(text: str) -> object:
    if sum(map(text.count, ",[{")) > MAX_JSON_VALUES:
        raise InputError(f"it has more than {MAX_JSON_VALUES:,} values", _DUMP_LESS)
    try:
        return _require_shallow(json.loads(text, object_pairs_hook=_build_mapping))
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated") or error.pos >= len(text):
            raise InputError("its JSON is cut short", "Save the whole of it again.") from error
        hint = documents.syntax_hint(text, error.lineno)
        if _TRAILING_COMMA.search(text, max(0, error.pos - 100), error.pos + 100):
            hint = "Remove the comma before the closing bracket."
        elif error.msg == "Extra data":
            hint = "Keep one object, or join them into a list with 'jq -s'."
        raise InputError(f"line {error.lineno}: not valid JSON: {error.msg}", hint) from error
    except RecursionError as error:
        raise InputError(documents.TOO_DEEP) from error
    except ValueError as error:
        raise InputError("it holds a number that is too long", HOW_TO_DUMP) from error


def _build_mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        documents.refuse_repeated_keys(key for key, _ in pairs)
    # Managed fields are most of a large dump, and only those of the spec are ever read.
    if isinstance(managed := mapping.get("fieldsV1"), dict):
        mapping["fieldsV1"] = {"f:spec": managed.get("f:spec")}
    return mapping


def _require_shallow(document: object) -> object:
    level = [document]
    for _ in range(documents.MAX_DEPTH):
        nests = (v.values() if type(v) is dict else v for v in level if isinstance(v, dict | list))
        if not (level := [child for nest in nests for child in nest]):
            return document
    raise InputError(documents.TOO_DEEP)


def _items(document: object) -> list[Any]:
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or not document.keys() & {"items", "metadata"}:
        raise InputError("it is not a list of pods in JSON or YAML", HOW_TO_DUMP)
    if not isinstance(items := document.get("items", [document]) or [], list):
        raise InputError(f"items is {reprlib.repr(items)}", "It must be a list.")
    return items
