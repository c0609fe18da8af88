"""A body as a document, and the records in it, in memory that does not grow with a large body."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any

import msgspec

from columnar_ingest.http.integrity import opens_json, raise_for_non_json
from columnar_ingest.http.models import Response
from columnar_ingest.paths import Elements, Path, Values

# Decoded JSON takes about ten times its size, so anything larger is decoded a piece at a time.
LARGE = 4 << 20
_NOT_RECORDS = ("error", "errors", "warnings", "messages")


class _LargeList(list[Any]):
    """Holds views of the body, and decodes an element when it is asked for."""

    def __getitem__(self, index: Any) -> Any:
        return _decode(super().__getitem__(index))

    def __iter__(self) -> Iterator[Any]:
        return map(_decode, super().__iter__())


class _LargeObject(dict[str, Any]):
    def get(self, key: str, default: Any = None, /) -> Any:
        return _decode(self[key]) if key in self else default

    def values(self) -> Any:
        return map(_decode, super().values())


def read_document(response: Response) -> Any:
    """The body's JSON. Raises TruncatedResponseError or InvalidResponseError."""
    if len(response.body) <= LARGE or not opens_json(response.body):
        return response.json()
    try:
        return _decode(msgspec.json.decode(_without_bom(response.body), type=msgspec.Raw))
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise_for_non_json(response, thorough=True)
        return response.json()


def find_records(path: Path, document: Any) -> Iterator[Any] | None:
    """The records one at a time, with None for each that came as null; or None if their place is absent or a scalar.

    A list at the end of the path stands for its elements, and an object is one record.
    """
    split = next((n for n, step in enumerate(path.steps) if isinstance(step, Elements | Values)), len(path.steps))
    holder = Path(path.text, path.steps[:split]).first(document)
    if not isinstance(holder, dict | list):
        return None
    if split == len(path.steps):
        return iter(holder if isinstance(holder, list) else [holder])
    if holder and isinstance(holder, list) != isinstance(path.steps[split], Elements):
        return None
    return _below(Path(path.text, path.steps[split + 1 :]), holder if isinstance(holder, list) else holder.values())


def longest_list(value: Any, path: str = "", depth: int = 8) -> tuple[str, list[Any]]:
    """The longest list of objects in a document, and its path: where the records probably are."""
    if isinstance(value, list):
        return path or "$", value if value and isinstance(value[0], dict) else []
    if not isinstance(value, dict) or not depth:
        return path, []
    names = [name for name in value if name not in _NOT_RECORDS][:200]
    found = (longest_list(value.get(name), f"{path}.{name}".lstrip("."), depth - 1) for name in names)
    return max(found, key=lambda candidate: len(candidate[1]), default=(path, []))


def _below(rest: Path, elements: Any) -> Iterator[Any]:
    for element in elements:
        found = rest.find(element)
        if not found and not rest.many:
            yield None
        for value in found:
            yield from value if isinstance(value, list) else [value]


def _decode(raw: msgspec.Raw) -> Any:
    opener = bytes(memoryview(raw)[:1]) if len(raw) > LARGE else b""
    if opener == b"[":
        return _LargeList(msgspec.json.decode(raw, type=list[msgspec.Raw]))
    if opener == b"{":
        return _LargeObject(msgspec.json.decode(raw, type=dict[str, msgspec.Raw]))
    try:
        return msgspec.json.decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return json.loads(str(raw, errors="replace"))


def _without_bom(body: bytes) -> memoryview:
    return memoryview(body)[len(BOM_UTF8) if body.startswith(BOM_UTF8) else 0 :]
