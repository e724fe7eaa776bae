"""Giving added columns to another generation of a shard, or to another dataset's copy of it."""

from dataclasses import dataclass

import numpy as np

from pairsift.curation.io.parquet import read_table
from pairsift.curation.store.columns import PAIR_HASH, AddedColumns, PairsFile
from pairsift.curation.store.folder import position_of
from pairsift.curation.store.snapshot import Snapshot


@dataclass(frozen=True)
class CopyTask:
    source: AddedColumns
    source_pairs: PairsFile
    source_count: int
    target: AddedColumns
    target_pairs: PairsFile
    generation: int


def copy_column_shard(task: CopyTask) -> None:
    """A row has the same position in its key in both shards, whatever the shards' numbers."""
    if task.target.folder.is_committed(task.target_pairs.stored.shard, task.generation):
        return
    values = task.source.read(task.source_pairs, task.source_count)
    theirs, ours = (
        np.array(
            [
                position_of(key, pairs.stored.shard)
                for key in read_table(pairs.stored.pairs, ["key"])["key"].to_pylist()
            ],
            np.int64,
        )
        for pairs in (task.source_pairs, task.target_pairs)
    )
    values = values.take(theirs.searchsorted(ours))
    task.target.commit(task.target_pairs, task.generation, values, values[PAIR_HASH].is_valid().to_numpy())


def realigning_tasks(dataset: Snapshot) -> list[CopyTask]:
    """For the files that still hold values of rows that their shards have lost. Hold the dataset's lock."""
    tasks = []
    for columns in dataset.added.values():
        generations = columns.tidy()
        for shard in list(generations):
            pairs = dataset.pairs_file(shard)
            if columns.path(shard).exists() and not columns.is_aligned(pairs):
                tasks.append(CopyTask(columns, pairs, dataset.sizes.get(shard, 0), columns, pairs, generations[shard]))
    return tasks
