"""What a layout of shards on disk must offer."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypedDict

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:  # decoder processes import this module, and need no Arrow
    import pyarrow as pa


class RowResult(TypedDict, total=False):
    """What became of one row, under the names of the stored columns. A kept row has no `reason`."""

    reason: str | None
    detail: str | None
    similarity: float | None
    scored_on: str
    original_width: int | None
    original_height: int | None
    md5: str | None
    sha1: str | None
    sha256: str | None
    flat: bool
    width: int
    height: int
    image_embedding: NDArray[np.floating]
    text_embedding: NDArray[np.floating] | None
    image_tar: str
    image_offset: int
    image_length: int
    image_crc32: int


class ShardWriter(Protocol):
    def add(self, index: int, result: RowResult, image: bytes | None) -> None:
        """Called once for each row, in any order, with the image if the row is kept."""

    def finish(self) -> list[str]:
        """The files written, from the attempt's folder, in the order in which to publish them."""

    def close(self) -> None: ...


class Layout(Protocol):
    def writer(self, attempt: Path, shard: int, rows: pa.Table) -> ShardWriter: ...

    def tables(self, root: Path, shard: int) -> list[Path]:
        """The Parquet files that together have every row of a published shard."""

    def results(
        self, root: Path, shard: int, damaged: Collection[str]
    ) -> Iterator[tuple[str, RowResult, bytes | None]]:
        """A published shard's keys, results and images, as `ShardWriter.add` took them, less the damaged."""
