"""Moving rows between tasks through files, so that no process has to hold them all.

Each task of one stage writes a file with a batch for every bucket. A task of the next stage reads its batch of each.
"""

import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pairsift.curation.io.atomic import atomic_write
from pairsift.curation.io.files import is_remote, open_file
from pairsift.curation.io.scratch import scratch_folder

# The column in which a task says where each of its rows goes.
BUCKET = "bucket"
# Every bucket reads from every task's file. Beyond this many reads, the rows take two steps with far fewer.
MOST_READS = 1_000_000
_REQUESTS_AT_ONCE = 32


@dataclass(frozen=True)
class Bucket:
    """Rows that wait in files. It is small enough to send to a worker."""

    folder: Path
    senders: range
    number: int

    def read(self) -> pa.Table:
        """In the order of the tasks that sent them."""
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            batches = list((pool.map if is_remote(self.folder) else map)(self._batch, self.senders))
        return pa.Table.from_batches(batches)

    def batches(self) -> Iterator[pa.RecordBatch]:
        return map(self._batch, self.senders)

    def _batch(self, sender: int) -> pa.RecordBatch:
        path = self.folder / f"{sender}.arrow"
        with open_file(path) if is_remote(path) else pa.OSFile(str(path)) as file:
            return pa.ipc.open_file(file).get_batch(self.number)


@dataclass(frozen=True)
class Shuffler:
    """Runs the stages of a job. Functions and tasks must be picklable, and safe to run twice.

    Example:
        >>> buckets = shuffler.shuffle(read_keys, groups_of_shards, buckets=64)
        >>> totals = shuffler.collect(count_keys, buckets)
    """

    # Every worker can reach it. It is deleted when the job ends.
    folder: Path
    run_on_workers: Callable[[Callable[[Any], None], Sequence[Any]], None] | None = None

    def each[Task](self, function: Callable[[Task], None], tasks: Sequence[Task]) -> None:
        """A single task runs in this process, so a small job starts no worker."""
        if self.run_on_workers and len(tasks) > 1:
            self.run_on_workers(function, tasks)
        else:
            for task in tasks:
                function(task)

    def shuffle[Task](self, function: Callable[[Task], pa.Table], tasks: Sequence[Task], buckets: int) -> list[Bucket]:
        """Regroup the tables that `function` returns by their column `BUCKET`. One bucket needs no such column."""
        if buckets == 1 or len(tasks) * buckets <= MOST_READS:
            folder = self._send(function, tasks, buckets)
            return [Bucket(folder, range(len(tasks)), number) for number in range(buckets)]
        width = math.isqrt(buckets - 1) + 1
        bands = -(-buckets // width)
        folder = self._send(function, tasks, bands, width)
        runs = [range(len(tasks))[start : start + bands] for start in range(0, len(tasks), bands)]
        folder = self._send(Bucket.read, [Bucket(folder, run, band) for band in range(bands) for run in runs], width)
        senders = [range(band * len(runs), (band + 1) * len(runs)) for band in range(bands)]
        return [Bucket(folder, senders[number // width], number % width) for number in range(buckets)]

    def map[Task](self, function: Callable[[Task], pa.Table], tasks: Sequence[Task]) -> list[Bucket]:
        """Each task's own table."""
        folder = self._send(function, tasks, 1)
        return [Bucket(folder, range(sender, sender + 1), 0) for sender in range(len(tasks))]

    def collect[Task](self, function: Callable[[Task], pa.Table], tasks: Sequence[Task]) -> pa.Table:
        """The tasks' tables as one, in this process."""
        return self.shuffle(function, tasks, 1)[0].read()

    def share(self, rows: pa.Table) -> Bucket:
        """Put rows where workers can read them."""
        return self.map(lambda _: rows, [None])[0]

    def _send[Task](
        self, function: Callable[[Task], pa.Table], tasks: Sequence[Task], slots: int, width: int = 1
    ) -> Path:
        folder = self.folder / uuid.uuid4().hex
        self.each(partial(_write_buckets, function, folder, slots, width), list(enumerate(tasks)))
        return folder


def _write_buckets[Task](
    function: Callable[[Task], pa.Table], folder: Path, slots: int, width: int, numbered: tuple[int, Task]
) -> None:
    rows = function(numbered[1])
    batch = pa.concat_batches(batches) if len(batches := rows.to_batches()) > 1 else _only(batches, rows.schema)
    parts: Iterable[pa.RecordBatch] = [batch]
    if slots > 1:
        wanted = rows[BUCKET].to_numpy() // width % slots
        order = np.argsort(wanted.astype(np.min_scalar_type(slots)), kind="stable")
        bounds = np.bincount(wanted, minlength=slots).cumsum().tolist()
        parts = (batch.take(order[start:stop]) for start, stop in pairwise([0, *bounds]))
    path = folder / f"{numbered[0]}.arrow"
    with atomic_write(path, durable=False) as temporary, pa.ipc.new_file(str(temporary), rows.schema) as writer:
        for part in parts:
            writer.write_batch(part)


def _only(batches: list[pa.RecordBatch], schema: pa.Schema) -> pa.RecordBatch:
    return batches[0] if batches else pa.RecordBatch.from_pylist([], schema)


@contextmanager
def in_this_process() -> Iterator[Shuffler]:
    with scratch_folder() as scratch:
        yield Shuffler(scratch)


def grouped[Task](tasks: Iterable[Task], size_of: Callable[[Task], int], most: int) -> list[list[Task]]:
    """Runs of neighbours, each of which ends once its sizes add up to `most`."""
    groups: list[list[Task]] = []
    size = most
    for task in tasks:
        if size >= most:
            groups.append([])
            size = 0
        groups[-1].append(task)
        size += size_of(task)
    return groups
