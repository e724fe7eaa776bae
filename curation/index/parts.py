"""An index's items in parts, each of which one task writes from a run of shards."""

import json
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain

import numpy as np
import pyarrow as pa

from pairsift.curation.index.hubness import Correction
from pairsift.curation.index.items import read_items
from pairsift.curation.index.reports import valid_pins
from pairsift.curation.index.storage import ITEMS, VECTORS, Build, Checksums, numbered
from pairsift.curation.index.vectors import Halves, mapped_vectors
from pairsift.curation.io.shared_keys import (
    Shards,
    by_shard,
    judge_shared_keys,
    key_columns,
    later_rows,
    query_shards,
    shard_groups,
)
from pairsift.curation.io.shuffle import Bucket, Shuffler
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.hits import HIT_COLUMNS
from pairsift.schemas.index import HAS_VECTOR, ID_COLUMN, IndexReport, Modality, ShardPin

# A search opens every part, so those of a very large index are larger.
PAIRS_IN_PART, _MOST_PARTS = 250_000, 256


@dataclass(frozen=True)
class Part:
    build: Build
    number: int
    # The position of its first item among all.
    start: int

    def vectors(self) -> Halves:
        with self.build.reading(numbered(VECTORS, self.number)) as path:
            return mapped_vectors(path, self.build.dimensions)


@dataclass
class WrittenItems:
    parts: list[Part]
    part_starts: list[int]
    pins: list[ShardPin]
    checksums: Checksums
    # This many of the first parts are those of the earlier build.
    reused: int

    @property
    def count(self) -> int:
        return self.pins[-1].end


def write_parts(
    shuffler: Shuffler,
    dataset: Snapshot,
    modality: Modality,
    build: Build,
    correction: Correction | None,
    earlier: IndexReport | None,
) -> WrittenItems:
    """Each distinct item once. The parts of an `earlier` build whose shards have not changed are taken over."""
    kept = _unchanged_parts(dataset, earlier) if earlier else []
    pins, checksums = list(chain.from_iterable(kept)), Checksums()
    for name in (numbered(kind, number) for number in range(len(kept)) for kind in (VECTORS, ITEMS)):
        assert earlier
        build.take_over(Build.of(dataset, earlier), name)
        checksums[name] = earlier.files[name]
    size = max(PAIRS_IN_PART, dataset.pairs // _MOST_PARTS)
    groups = [[pin.shard for pin in part] for part in kept]
    groups += shard_groups(list(dataset.shards)[len(pins) :], dataset.sizes.__getitem__, size)
    rows_in_shard = -(-dataset.pairs // len(dataset.shards))
    repeats = judge_shared_keys(shuffler, groups, rows_in_shard, partial(_ids, dataset, modality), later_rows)
    tasks = list(zip(range(len(groups)), groups, repeats, strict=True))[len(kept) :]
    for bucket in shuffler.map(partial(_write_part, dataset, modality, build, correction), tasks):
        written = bucket.read()
        checksums |= checksums_in(written)
        for shard, count in zip(written["shard"].to_pylist(), written["items"].to_pylist(), strict=True):
            pins.append(
                ShardPin(shard=shard, pairs_sha256=dataset.shards[shard], end=count + (pins[-1].end if pins else 0))
            )
    starts = list(accumulate(map(len, groups[:-1]), initial=0))
    parts = [Part(build, number, pins[first - 1].end if first else 0) for number, first in enumerate(starts)]
    return WrittenItems(parts, starts, pins, checksums, len(kept))


def _unchanged_parts(dataset: Snapshot, earlier: IndexReport) -> list[list[ShardPin]]:
    """The last is written again, or small appends would leave many small parts."""
    valid = len(valid_pins(dataset, earlier))
    return [part for part, stop in zip(earlier.parts, earlier.part_starts[1:], strict=False) if stop <= valid]


def _ids(dataset: Snapshot, modality: Modality, shards: Shards) -> pa.Table:
    sql = f"SELECT {key_columns(ID_COLUMN[modality])}, shard, position FROM rows WHERE {HAS_VECTOR[modality]}"
    return query_shards(sql, lambda shard: dataset.read(shard, [ID_COLUMN[modality], "similarity"]), shards)


def _write_part(
    dataset: Snapshot, modality: Modality, build: Build, correction: Correction | None, task: tuple[int, Shards, Bucket]
) -> pa.Table:
    number, shards, later = task
    repeats, counts, checksums = by_shard(later.read()), [], Checksums()
    with (
        build.writing(numbered(VECTORS, number), checksums) as vectors_path,
        build.writing(numbered(ITEMS, number), checksums) as items_path,
        vectors_path.open("wb") as file,
        pa.ipc.new_file(str(items_path), pa.schema(map(dataset.schema.field, HIT_COLUMNS))) as writer,
    ):
        for shard in shards:
            rows = np.delete(np.arange(dataset.sizes[shard]), repeats[shard]["position"]) if shard in repeats else None
            table, vectors = read_items(dataset, shard, modality, rows)
            writer.write_table(table.combine_chunks())
            vectors = correction.folded(vectors, table["image_id"].to_pylist()) if correction else vectors
            file.write(vectors.tobytes())
            counts.append(len(table))
    return with_checksums(pa.table({"shard": shards, "items": counts}), checksums)


def with_checksums(rows: pa.Table, checksums: Checksums) -> pa.Table:
    """How a task reports the files that it has written."""
    return rows.replace_schema_metadata({"checksums": json.dumps(checksums)})


def checksums_in(rows: pa.Table | pa.RecordBatch) -> Checksums:
    return dict(json.loads(rows.schema.metadata[b"checksums"]))
