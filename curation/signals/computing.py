"""A signal on one shard's missing rows."""

import pickle
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pairsift.curation.filters.conditions import numbers_from_text, own_names
from pairsift.curation.io.sql import connect_sealed
from pairsift.curation.io.tables import conform, with_columns
from pairsift.curation.store.columns import PAIR_HASH, AddedColumns
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.stored_images import IMAGE_COLUMNS, intact_images
from pairsift.curation.store.views import roles_of
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.signals import IMAGE, Signal

# Stored images are in memory a batch at a time.
_IMAGES_IN_BATCH = 1024


class ColumnTask(NamedTuple):
    shard: int
    generation: int


def input_schema(dataset: Snapshot, reads: Sequence[str]) -> dict[str, str]:
    """The dataset's column behind each name that a signal reads."""
    names = dataset.schema.names
    known = {name: name for name in names} | own_names(names, roles_of(dataset)) | {IMAGE: IMAGE}
    if unknown := [name for name in reads if name.lower() not in known]:
        raise PairsiftError(f"There is no column {unknown[0]!r} to read. The columns are {', '.join([IMAGE, *names])}.")
    if IMAGE in reads:
        dataset.require_images()
    return {name: known[name.lower()] for name in reads}


def input_batches(
    dataset: Snapshot, shard: int, rows: NDArray[np.intp], reads: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    columns = input_schema(dataset, reads)
    stored = [name for name in dict.fromkeys(columns.values()) if name != IMAGE]
    table = dataset.read_any(shard, list(dict.fromkeys(["key", *stored, *IMAGE_COLUMNS * (IMAGE in reads)])))
    table = table if len(rows) == len(table) else table.take(rows)
    if numeric := {
        name for record in dataset.manifest.inputs for name in record.numeric_text_columns if name in stored
    }:
        with connect_sealed() as connection:
            texts = table.select(sorted(numeric))
            numbers = connection.from_arrow(texts).project(numbers_from_text(texts.schema, numeric)).to_arrow_table()
        table = with_columns(table, **{name: numbers[name] for name in numeric})
    for batch in table.combine_chunks().to_batches(_IMAGES_IN_BATCH if IMAGE in reads else None):
        if IMAGE in reads:
            images = intact_images(dataset.stored(shard).images, batch)
            batch = batch.append_column(IMAGE, pa.array(list(images), pa.large_binary()))
        yield pa.record_batch({name: batch[column] for name, column in columns.items()})


def checked(result: object, rows: int, schema: pa.Schema) -> pa.Table:
    try:
        table = pa.table(result)
        if len(table) != rows:
            raise ValueError(f"it gave {len(table):,} rows for {rows:,}")
        return table.select(schema.names).cast(schema)
    except (ValueError, TypeError, KeyError, pa.ArrowException) as error:
        raise PairsiftError(f"The signal's result does not fit its columns: {first_line(error)}.") from None


class SignalWorker:
    """What a worker's tasks share."""

    def __init__(self, columns: AddedColumns, pickled_signal: bytes, cores: int, number: int) -> None:
        self._columns, self._dataset = columns, Snapshot(columns.root)
        self._signal: Signal = pickle.loads(pickled_signal)
        self._signal.setup(cores, number)

    def fill(self, task: ColumnTask) -> None:
        if self._columns.folder.is_committed(*task):
            return
        pairs, count = self._dataset.pairs_file(task.shard), self._dataset.sizes[task.shard]
        stored, schema = self._columns.read(pairs, count), self._columns.schema
        missing, tables = np.flatnonzero(stored[PAIR_HASH].is_null().to_numpy()), [stored.select(schema.names)]
        for batch in input_batches(self._dataset, task.shard, missing, self._signal.reads) if len(missing) else ():
            tables.append(
                conform(
                    checked(self._signal(batch), len(batch), self._signal.writes).rename_columns(schema.names), schema
                )
            )
        order = np.arange(count)
        order[missing] = count + np.arange(len(missing))
        self._columns.commit(pairs, task.generation, pa.concat_tables(tables).take(order), np.ones(count, bool))

    def close(self) -> None:
        self._signal.close()


def fill_shard(task: ColumnTask, worker: SignalWorker) -> None:
    worker.fill(task)
