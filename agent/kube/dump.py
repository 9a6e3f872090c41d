"""The objects in what `kubectl get` printed. A large dump is read one object at a time."""

import io
import json
import re
import reprlib
from collections.abc import Iterator
from typing import Any

from agent.core.documents import JSON, MAX_YAML_BYTES, parse_documents, require_shallow
from agent.core.errors import InputError

MAX_DUMP_BYTES = 256 * 1024 * 1024  # some 11,000 pods, with their managed fields
HOW = "Make one with 'kubectl get pods --all-namespaces -o json'."
_WINDOW = 4 * 1024 * 1024  # characters; etcd takes no object of even half that
_MOST_KEYS = 100  # a list has four, and so has a pod
_WARNINGS = re.compile(rb"\A(?:\xef\xbb\xbf)?(?:(?:Warning:|[IWE]\d{4} \d\d:).*\n)+")
_SPACE = re.compile(r"\s*")


def objects_in(data: bytes) -> Iterator[Any]:
    if len(data) > MAX_DUMP_BYTES:
        hint = "Dump one node's pods, with --field-selector spec.nodeName=NODE."
        raise InputError(f"it is larger than {MAX_DUMP_BYTES >> 20} MiB", hint)
    # kubectl's warnings land here with 2>&1. Blank lines in their place keep the line numbers.
    data = _WARNINGS.sub(lambda found: b"\n" * found[0].count(b"\n"), data)
    if len(data) > MAX_YAML_BYTES and (stream := _JsonStream(data)).peek() in "[{":
        yield from stream.objects()
        return
    if not (documents := parse_documents(data, MAX_DUMP_BYTES)):
        raise InputError("it is empty", HOW)
    for document in documents:
        yield from _items(document)


def _items(document: object) -> list[Any]:
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or not document.keys() & {"items", "metadata"}:
        raise InputError("it is not a list of pods in JSON or YAML", HOW)
    if not isinstance(items := document.get("items", [document]) or [], list):
        raise InputError(f"items is {reprlib.repr(items)}", "It must be a list.")
    return items


class _JsonStream:
    def __init__(self, data: bytes) -> None:
        self._source = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data))
        self._text, self._at, self._lines_before = "", 0, 0

    def objects(self) -> Iterator[Any]:
        if self.peek() == "[":
            yield from self._elements()
        else:
            yield from self._from_mapping()
        if self.peek() != "\0":
            raise self._malformed("Extra data", self._at)

    def peek(self) -> str:
        """The next character that is not a space, or NUL at the end."""
        while True:
            self._fill()
            before, space = self._at, _SPACE.match(self._text, self._at)
            self._at = space.end() if space else before
            if self._at == before or self._at < len(self._text) - _WINDOW:
                return self._text[self._at : self._at + 1] or "\0"

    def _from_mapping(self) -> Iterator[Any]:
        rest: dict[str, Any] = {}
        for number in self._members("}"):
            key = self._value()
            self._expect(":")
            if not isinstance(key, str) or key in rest or number > _MOST_KEYS:
                raise InputError("it is not a list of pods in JSON or YAML", HOW)
            if key == "items" and self.peek() == "[":
                rest[key] = []
                yield from self._elements()
            else:
                rest[key] = self._value()
        yield from _items(rest)

    def _elements(self) -> Iterator[Any]:
        for _ in self._members("]"):
            yield self._value()

    def _members(self, closing: str) -> Iterator[int]:
        self._at, number = self._at + 1, 0
        while self.peek() != closing:
            if number:
                self._expect(",")
            yield (number := number + 1)
        self._at += 1

    def _expect(self, character: str) -> None:
        if self.peek() != character:
            raise self._malformed(f"Expecting '{character}'", self._at)
        self._at += 1

    def _value(self) -> Any:
        self.peek()
        try:
            value, self._at = JSON.raw_decode(self._text, self._at)
        except json.JSONDecodeError as error:
            cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 8
            raise self._malformed(error.msg, len(self._text) if cut else error.pos) from error
        except (RecursionError, ValueError) as error:
            raise InputError("it holds a value that is too deep or too long", HOW) from error
        return require_shallow(value)

    def _fill(self) -> None:
        if len(self._text) - self._at <= _WINDOW and (more := self._read()):
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0

    def _read(self) -> str:
        try:
            return self._source.read(_WINDOW)
        except UnicodeError as error:
            raise InputError("it is not plain UTF-8 text", "Save it as UTF-8.") from error

    def _malformed(self, problem: str, at: int) -> InputError:
        if at < len(self._text):
            line = self._lines_before + self._text.count("\n", 0, at) + 1
            return InputError(f"line {line}: not valid JSON: {problem}", "Mend the syntax.")
        if self._read():
            return InputError(f"it holds an object of over {_WINDOW >> 20} MiB", HOW)
        return InputError("its JSON is cut short", "Save the whole of it again.")
