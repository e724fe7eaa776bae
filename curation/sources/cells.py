"""Cells that hold more than one URL or caption, or hold it inside an object."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import from_json

from pairsift.curation.io.tables import json_text

URL_FIELDS = ("image_url", "url", "src", "href", "path", "file_name")
CAPTION_FIELDS = ("caption", "text", "raw", "value", "sentence")
# Marks a column in which nested values are kept as JSON text.
JSON_TEXT = {b"pairsift": b"json"}
# A URL may have another in its query, but not after a space, a bar, or an image's extension and a comma.
_BETWEEN_URLS = re.compile(r"(?i)(?:[,;|]?\s++|\||(?:(?<=\.jpg)|(?<=\.png)|(?<=jpeg)|(?<=webp))[,;])(?=https?://)")
# In a conversation, as LLaVA stores it, these turns are the question.
_ASKERS = ("human", "user", "system")


_NOTHING: Sequence[None] = (None,)


class Unclear(Exception):
    """The cell cannot be read without guessing."""


def needs_unpacking(table: pa.Table, name: str, holds_urls: bool) -> bool:
    field = table.schema.field(name)
    if pa.types.is_nested(field.type) or field.metadata == JSON_TEXT:
        return True
    is_text = field.type in (pa.string(), pa.large_string())
    return (
        holds_urls and is_text and bool(pc.any(pc.match_substring_regex(table[name], r"(?i)[\s,;|]https?://")).as_py())
    )


def values_of(table: pa.Table, name: str) -> list[Any]:
    cells: list[Any] = table[name].to_pylist()
    return list(map(_parsed, cells)) if table.schema.field(name).metadata == JSON_TEXT else cells


def texts_in(cell: Any, fields: Sequence[str]) -> list[str]:
    if isinstance(cell, list):
        return [text for item in cell for text in texts_in(item, fields)]
    if not isinstance(cell, dict):
        return [] if (text := json_text(cell)) is None else [text]
    if cell.get("from", cell.get("role")) in _ASKERS:
        return []
    if not (known := [name for name in fields if name in cell]):
        raise Unclear(f"an object has none of the fields {', '.join(fields)}: {json_text(cell)}")
    return next((texts for name in known if (texts := texts_in(cell[name], fields))), [])


def pairs_in(url: Any, caption: Any) -> list[tuple[str | None, str | None]]:
    urls = [part for text in texts_in(url, URL_FIELDS) for part in _BETWEEN_URLS.split(text.strip())]
    captions = texts_in(caption, CAPTION_FIELDS)
    if len(urls) > 1 and len(captions) > 1:
        raise Unclear(f"it has {len(urls)} images and {len(captions)} captions, and does not say which belong together")
    return [(url, caption) for url in urls or _NOTHING for caption in captions or _NOTHING]


def _parsed(cell: str | None) -> Any:
    with suppress(ValueError):
        if cell and cell[0] in "[{":
            return from_json(cell)
    return cell
