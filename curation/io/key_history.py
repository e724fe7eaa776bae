"""The keys of a folder's earlier shards, sorted, so that an append looks its own keys up and reads no old shard."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import BaseModel, Field, TypeAdapter

from pairsift.curation.io.atomic import atomic_write, atomic_write_text
from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import arrow_input, file_sizes, read_record, remove_tree

Keys = NDArray[np.uint64]
# Fewer rows than this are read again by the next run, which takes about a second.
FEWEST_ROWS = 1_000_000
# A look-up reads whole row groups.
ROWS_IN_GROUP = 8192


class KeyRun(BaseModel):
    """The keys of the shards from the run before it up to `stop`. A key's leading `bits` are its file's number."""

    name: str = Field(pattern="^[0-9a-f]{32}$")
    stop: int
    bits: int
    # It changes when those shards do.
    pin: str = ""
    # Of all the files.
    bytes: int = 0


_RUNS = TypeAdapter(list[KeyRun])


def leading(keys: Keys, bits: int) -> NDArray[np.int32]:
    return (keys >> np.uint64(32) >> np.uint64(32 - bits)).astype(np.int32)


class KeyHistory:
    """It only saves work: shards whose run is missing, damaged or out of date are read again.

    `pin` gives a text for the shards below a number, which changes if any of them does.
    """

    def __init__(self, folder: Path, pin: Callable[[int], str] = lambda _: "") -> None:
        self.folder, self.runs = folder, list[KeyRun]()
        with suppress(FileNotFoundError, ValueError):
            for run in _RUNS.validate_json(read_record(folder / "runs.json")):
                if (run.pin, run.bytes) != (pin(run.stop), self._bytes_of(run)):
                    break
                self.runs.append(run)
        self.stop = self.runs[-1].stop if self.runs else 0
        self.pending: KeyRun | None = None

    def begin(self, stop: int, bits: int) -> None:
        self.pending = KeyRun(name=uuid.uuid4().hex, stop=stop, bits=bits)

    def add(self, number: int, rows: pa.Table) -> None:
        """One file of the pending run, from rows that are sorted by key."""
        assert self.pending
        with atomic_write(self.folder / self.pending.name / f"{number}.parquet") as temporary:
            pq.write_table(rows, temporary, ROWS_IN_GROUP, use_dictionary=False, write_statistics=["key"])

    def commit(self, pin: Callable[[int], str] = lambda _: "") -> None:
        """For when the pending run's shards are committed."""
        if self.pending:
            self.pending.bytes = self._bytes_of(self.pending)
            self.runs, self.pending = [*self.runs, self.pending], None
        if self.folder.exists():
            runs = [run.model_copy(update={"pin": pin(run.stop)}) for run in self.runs]
            atomic_write_text(self.folder / "runs.json", _RUNS.dump_json(runs).decode())
            for path in self.folder.iterdir():
                if path.is_dir() and path.name not in {run.name for run in runs}:
                    remove_tree(path)

    def look_up(self, keys: Keys) -> Iterator[pa.Table]:
        """The earlier rows that have any of the sorted keys."""
        for run in self.runs:
            numbers, starts = np.unique(leading(keys, run.bits), return_index=True)
            for number, own in zip(numbers.tolist(), np.split(keys, starts[1:]), strict=False):
                with reading(path := self.folder / run.name / f"{number}.parquet"):
                    yield _rows_with(pq.ParquetFile(arrow_input(path)), own)

    def _bytes_of(self, run: KeyRun) -> int:
        return sum(size for name, size in file_sizes(self.folder / run.name).items() if name.endswith(".parquet"))


def _rows_with(file: pq.ParquetFile, keys: Keys) -> pa.Table:
    column, wanted = file.schema_arrow.get_field_index("key"), []
    for group in range(file.num_row_groups if file.metadata.num_rows else 0):
        known = file.metadata.row_group(group).column(column).statistics
        if keys.searchsorted(np.uint64(known.min)) < keys.searchsorted(np.uint64(known.max), "right"):
            wanted.append(group)
    rows = file.read_row_groups(wanted, use_threads=False)
    stored = rows["key"].to_numpy()
    return rows.filter(keys.take(keys.searchsorted(stored), mode="clip") == stored)
