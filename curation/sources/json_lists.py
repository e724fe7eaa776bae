"""Lists in JSON: a record on each line, an array of records, or one object that holds a table."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import ijson
import pyarrow as pa
from pydantic_core import from_json

from pairsift.curation.io.parquet import BATCH_ROWS
from pairsift.curation.io.text_lines import MAX_LINE_BYTES, line_blocks, open_binary
from pairsift.curation.sources.columns import (
    CAPTION_NAMES,
    PROBLEM,
    find_column,
    json_table,
    listed,
    records_table,
)
from pairsift.curation.sources.dialect import is_locator
from pairsift.curation.sources.source import NotAList
from pairsift.schemas.errors import PairsiftError, first_line

MAX_OBJECT_BYTES = 2_000_000_000


def read_json_lines(path: Path) -> Iterator[pa.Table]:
    lines = (line for block in line_blocks(path) for line in block.to_pylist() if line.strip())
    return record_tables(map(_parse_json_line, lines))


def read_json_array(path: Path) -> Iterator[pa.Table]:
    return record_tables(json_items(path, "item"))


def json_items(path: Path, prefix: str) -> Iterator[Any]:
    with open_binary(path) as file:
        yield from ijson.items(file, prefix, use_float=True)


def record_tables(records: Iterable[Any]) -> Iterator[pa.Table]:
    objects = (
        record if record and isinstance(record, dict) else {PROBLEM: "not a JSON object with fields"}
        for record in records
    )
    while batch := list(islice(objects, BATCH_ROWS)):
        yield records_table(batch)


def _parse_json_line(line: str) -> Any:
    try:
        return from_json(line)
    except ValueError as error:
        return {PROBLEM: f"not JSON ({first_line(error)}): {line[:200]}"}


def is_json_lines(path: Path) -> bool:
    """Whether the first line is a whole object, and more follows."""
    with open_binary(path) as file:
        return file.readline(MAX_LINE_BYTES).strip().endswith(b"}") and file.read(4096).strip()[:1] not in (
            b"",
            b",",
            b"}",
        )


def read_json_object(path: Path, wanted: Sequence[str]) -> list[pa.Table]:
    """Columns, as SBU and pandas write them; records under a key, as RedCaps does; or a record for each image."""
    with open_binary(path) as file:
        if len(text := file.read(MAX_OBJECT_BYTES + 1)) > MAX_OBJECT_BYTES:
            raise PairsiftError(f"{path} is one JSON object of over {MAX_OBJECT_BYTES:,} bytes. Save it as JSON Lines.")
    try:
        content = from_json(text.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        raise NotAList(f"Cannot read {path} as JSON: {first_line(error)}.") from None
    if not isinstance(content, dict):
        raise NotAList(f"{path} holds one value, and no list.")
    if (records := _records(content, wanted)) is not None:
        return list(record_tables(records))
    if all(isinstance(column, dict) for column in content.values()):
        index = dict.fromkeys(label for column in content.values() for label in column)
        content = {name: list(map(column.get, index)) for name, column in content.items()}
    columns = {name: column for name, column in content.items() if isinstance(column, list)}
    if len(lengths := set(map(len, columns.values()))) > 1:
        raise NotAList(
            f"{path} has columns of different lengths ({listed(list(columns))}), so rows cannot be made of them."
        )
    starts = range(0, max(lengths, default=0), BATCH_ROWS)
    return [json_table({name: own[start : start + BATCH_ROWS] for name, own in columns.items()}) for start in starts]


def _records(content: dict[str, Any], wanted: Sequence[str]) -> Iterable[Any] | None:
    """None for an object whose values are columns."""
    if content.keys() - {"index"} == {"columns", "data"} and _all_are(list, [content["columns"], content["data"]]):
        return [
            dict(zip(map(str, content["columns"]), row, strict=False))
            for row in content["data"]
            if isinstance(row, list)
        ]
    tables = [own for own in content.values() if isinstance(own, list) and own and isinstance(own[0], dict)]
    if (url := find_column(content, wanted)) and isinstance(content[url], list | dict):
        return None
    if with_images := [table for table in tables if find_column(table[0], wanted)]:
        return chain.from_iterable(with_images)
    first: Any = next(iter(content.values()), None)
    is_keyed = isinstance(first, dict) and _all_are(dict, content.values())
    if is_keyed and find_column(first, wanted):
        return content.values()
    if (is_keyed and find_column(first, CAPTION_NAMES)) or (content and all(map(is_locator, islice(content, 100)))):
        return ({"image": name} | (own if isinstance(own, dict) else {"caption": own}) for name, own in content.items())
    if is_keyed:
        return None
    # With no column of images, these give an error that lists the columns.
    return max(tables, key=len) if tables else None if content and _all_are(list, content.values()) else [content]


def _all_are(kind: type, values: Iterable[object]) -> bool:
    return all(isinstance(value, kind) for value in values)
