"""One JSON object a line, read into a `msgspec.Struct`."""

import json
import re
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct, inspect

from dohwatch_common.errors import InputError
from dohwatch_common.text.lines import Text, folded, not_blank, quoted

Item = TypeVar("Item", bound=Struct)

_OPENS_JSON = re.compile(r"\s*(?:\{|\[\s*(?:\{|$))")


def holds_json(text: Text) -> bool:
    """Tells JSONL from CSV by content, not by name. An empty file is JSONL without rows."""
    return _first_object(text) is not None


def read_jsonl(text: Text, kind: type[Item]) -> Iterator[list[Item]]:
    """Batches of the file's objects. Those before a bad line are handed out before it is reported."""
    if (start := _first_object(text)) is None:
        raise InputError(f"{text.name} is not JSONL: none of its first lines is a JSON object")
    for number, line in text.top():
        if number == start:
            break
        if line.rstrip().endswith("}"):  # no title, but an object that has lost its beginning
            raise text.error(number, f"not a JSON object: {quoted(line)}")
    lines_of = _Lines(kind)
    for first, lines in text.blocks(start):
        if (batch := lines_of.clean(list(filter(str.strip, lines)))) is None:
            batch = []
            for number, line in not_blank(first, lines):
                try:
                    batch += lines_of.clean([line]) or [lines_of.untidy(line)]
                except ValueError as error:
                    if batch:
                        yield batch
                    raise text.error(number, str(error)) from None
        if batch:
            yield batch


def _first_object(text: Text) -> int | None:
    number = 0
    for number, line in text.top():
        if _OPENS_JSON.match(line):
            return number
    return None if number else 1


class _Lines(Generic[Item]):
    def __init__(self, kind: type[Item]) -> None:
        self._kind = kind
        self._decode = msgspec.json.Decoder(kind).decode
        info = inspect.type_info(kind)
        assert isinstance(info, inspect.StructType)
        self._keys = {folded(field.encode_name): field.encode_name for field in info.fields}
        self._keywords = {field.encode_name: _keywords(field.type) for field in info.fields}
        self._quoted_keys = [f'"{key}"' for key in self._keys.values()]

    def clean(self, lines: list[str]) -> list[Item] | None:
        """None if any line needs a closer look."""
        # The decoder would drop a key in another letter case as unknown, without a word.
        joined = "".join(lines)
        lower = joined.lower()
        if lower != joined and any(lower.count(key) != joined.count(key) for key in self._quoted_keys):
            return None
        try:
            return list(map(self._decode, lines))
        except (msgspec.DecodeError, RecursionError):
            return None

    def untidy(self, line: str) -> Item:
        """The line's object. Python's parser also takes NaN, as it writes it."""
        if line.lstrip().startswith("["):
            raise ValueError("a JSON array; write one object a line, as `jq -c '.[]'` does")
        try:
            given = json.loads(line.lstrip("\N{BYTE ORDER MARK}"))
        except json.JSONDecodeError as error:
            raise ValueError(f"not one JSON object: {error.msg} at column {error.colno}") from None
        except RecursionError:
            raise ValueError("nested too deeply") from None
        if not isinstance(given, dict):
            raise ValueError(f"not a JSON object: {quoted(line)}")
        fields: dict[str, Any] = {}
        for spelled, value in given.items():
            if (key := self._keys.get(folded(spelled))) is None:
                continue
            if key in fields:
                raise ValueError(f"two keys are named `{key}`")
            fields[key] = self._keywords[key].get(folded(value), value) if isinstance(value, str) else value
        try:
            item = msgspec.convert(fields, self._kind, strict=False)
            msgspec.json.encode(item)  # half of a surrogate pair parses, but can never be written
        except (msgspec.ValidationError, UnicodeError) as error:
            raise ValueError(str(error)) from None
        return item


def _keywords(kind: inspect.Type) -> dict[str, str]:
    """The fixed words that a field takes, by their folded form."""
    if isinstance(kind, inspect.LiteralType):
        return {folded(word): word for word in kind.values if isinstance(word, str)}
    members = kind.types if isinstance(kind, inspect.UnionType) else ()
    return {key: word for member in members for key, word in _keywords(member).items()}
