"""What a layout of shards on disk must offer."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:  # decoder processes import this module, and need no Arrow
    import pyarrow as pa

# What became of one row, by column name. A kept row has no `reason`.
RowResult = dict[str, Any]


class ShardWriter(Protocol):
    def add(self, index: int, result: RowResult, image: bytes | None) -> None:
        """Called once for each row, in any order, with the image if the row is kept."""

    def finish(self) -> list[str]:
        """The files written, from the attempt's folder, in the order in which to publish them."""

    def close(self) -> None: ...


class Layout(Protocol):
    def writer(self, attempt: Path, shard: int, rows: "pa.Table") -> ShardWriter: ...

    def tables(self, root: Path, shard: int) -> list[Path]:
        """The Parquet files that together have every row of a published shard."""

    def results(
        self, root: Path, shard: int, damaged: Collection[str]
    ) -> Iterator[tuple[str, RowResult, bytes | None]]:
        """A published shard's keys, results and images, as `ShardWriter.add` took them, less the damaged."""
