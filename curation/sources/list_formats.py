"""From a file to the reader of its format."""

import codecs
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.curation.io.arrow_files import ARROW_SUFFIXES, arrow_schema, read_arrow
from pairsift.curation.io.files import arrow_input
from pairsift.curation.io.parquet import read_parquet
from pairsift.curation.io.text_lines import format_suffix, open_binary
from pairsift.curation.sources.coco import is_caption_json, open_caption_json
from pairsift.curation.sources.columns import image_column
from pairsift.curation.sources.delimited import read_delimited
from pairsift.curation.sources.json_lists import is_json_lines, read_json_array, read_json_lines, read_json_object
from pairsift.curation.sources.lists import ListSource
from pairsift.curation.sources.source import NotAList
from pairsift.schemas.options import InputOptions

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def open_list(
    path: Path, name: str, options: InputOptions, need_caption: bool, has_images_beside: bool = False
) -> ListSource:
    read: Callable[[], Iterator[pa.Table]] = partial(read_delimited, path, options.url_col)
    suffix, start = format_suffix(path), _start_of(path)
    if (schema := binary_schema(path)) is not None:
        if image_column(schema):
            raise NotAList(f"{path} holds images of its own.")
        read = partial(read_binary, path)
    elif start.startswith(b"[") and suffix in _JSON_SUFFIXES:
        read = partial(read_json_array, path)
    elif suffix == ".json" and start and not is_json_lines(path):
        if is_caption_json(path):
            return open_caption_json(path, name, options, has_images_beside)
        read = read_json_object(path, options.url_col).__iter__
    elif suffix in _JSON_SUFFIXES:
        read = partial(read_json_lines, path)
    return ListSource(path, name, read, options, need_caption)


def binary_schema(path: Path) -> pa.Schema | None:
    """That of a Parquet or Arrow file."""
    if format_suffix(path) in ARROW_SUFFIXES:
        return arrow_schema(path)
    is_parquet = format_suffix(path) == ".parquet" or _start_of(path).startswith(b"PAR1\x15")
    return pq.read_schema(arrow_input(path)) if is_parquet else None


def read_binary(path: Path, columns: list[str] | None = None) -> Iterator[pa.Table]:
    return read_arrow(path, columns) if format_suffix(path) in ARROW_SUFFIXES else read_parquet(path, columns)


def _start_of(path: Path) -> bytes:
    with open_binary(path) as file:
        return file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()
