"""A UTF-8 text file, gzipped or not, or a workbook, as blocks of lines."""

import codecs
import gzip
import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.io.files import open_file
from pairsift.curation.io.workbooks import WORKBOOK_SUFFIXES, workbook_as_csv
from pairsift.schemas.errors import PairsiftError

BLOCK_BYTES = 4_000_000
MAX_LINE_BYTES = 16_000_000


def format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_binary(path: Path) -> Iterator[gzip.GzipFile | IO[bytes]]:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        yield io.BytesIO(workbook_as_csv(path))
        return
    with open_file(path) as file:
        yield gzip.GzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file


def line_blocks(path: Path, size: int = BLOCK_BYTES) -> Iterator[pa.Array]:
    """Arrow checks and splits the bytes. Making Python strings of them would double the time to plan."""
    with open_binary(path) as file, ThreadPoolExecutor(1) as reader:
        rest, block = b"", file.read(size).removeprefix(codecs.BOM_UTF8)
        while block:
            following = reader.submit(file.read, size)
            block = rest + block
            end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
            if end:
                yield _lines(block[:end])
            elif len(block) > MAX_LINE_BYTES:
                raise PairsiftError(f"{path} has a line of over {MAX_LINE_BYTES:,} bytes. Is it a list?")
            rest, block = block[end:], following.result()
        if rest:
            yield _lines(rest + b"\n")


def _lines(block: bytes) -> pa.Array:
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        text = pa.array([block], pa.binary()).cast(pa.string())
    except pa.ArrowInvalid as error:
        raise UnicodeError from error
    return pc.split_pattern(text, "\n").flatten()[:-1]
