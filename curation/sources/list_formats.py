"""From a file to the reader of its format."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.curation.io.arrow_files import ARROW_SUFFIXES, arrow_schema, read_arrow
from pairsift.curation.io.files import arrow_input
from pairsift.curation.io.parquet import read_parquet
from pairsift.curation.io.text_lines import format_suffix, open_binary
from pairsift.curation.sources.coco import is_caption_json, open_caption_json
from pairsift.curation.sources.columns import PATH_NAMES, URL_NAMES, image_column
from pairsift.curation.sources.delimited import read_delimited
from pairsift.curation.sources.json_lists import is_json_lines, read_json_array, read_json_lines, read_json_object
from pairsift.curation.sources.lists import ListSource
from pairsift.curation.sources.source import NotAList
from pairsift.schemas.options import InputOptions

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def open_list(
    path: Path, name: str, options: InputOptions, need_caption: bool, has_images_beside: bool = False
) -> ListSource:
    if (schema := binary_schema(path)) is not None and image_column(schema):
        raise NotAList(f"{path} holds images of its own.")
    if _is_json_object(path) and is_caption_json(path):
        return open_caption_json(path, name, options, has_images_beside)
    keys = [options.url_col] if options.url_col else URL_NAMES + PATH_NAMES
    return ListSource(path, name, table_reader(path, keys), options, need_caption)


def table_reader(path: Path, keys: Sequence[str]) -> Callable[[], Iterator[pa.Table]]:
    """Reads a table in any format. One of its columns is expected to have one of the names `keys`."""
    if binary_schema(path) is not None:
        return partial(read_binary, path)
    if _is_json_object(path):
        return read_json_object(path, keys).__iter__
    if format_suffix(path) in _JSON_SUFFIXES:
        return partial(read_json_array if _start_of(path).startswith(b"[") else read_json_lines, path)
    return partial(read_delimited, path, keys)


def _is_json_object(path: Path) -> bool:
    return format_suffix(path) == ".json" and _start_of(path)[:1] not in (b"", b"[") and not is_json_lines(path)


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
