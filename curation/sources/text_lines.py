"""A text file, gzipped or not, as blocks of lines."""

import gzip
import io
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pairsift.schemas.errors import PairsiftError

BLOCK_CHARACTERS = 4_000_000
MAX_LINE_CHARACTERS = 16_000_000


def format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_binary(path: Path) -> gzip.GzipFile | io.BufferedReader:
    return gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb")


def line_blocks(path: Path, characters: int = BLOCK_CHARACTERS) -> Iterator[pa.Array]:
    with io.TextIOWrapper(open_binary(path), "utf-8-sig") as file:
        while block := file.read(characters):
            rest = file.readline(MAX_LINE_CHARACTERS)
            if len(rest) == MAX_LINE_CHARACTERS:
                raise PairsiftError(f"{path} has a line of over {MAX_LINE_CHARACTERS:,} characters. Is it a list?")
            yield pc.split_pattern(pa.array([(block + rest).removesuffix("\n")]), "\n").flatten()
