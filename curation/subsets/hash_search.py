"""Images whose perceptual hashes are close, as they are or mirrored."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import faiss
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pairsift.curation.images.perceptual import HASH_BYTES, HASH_NAME, MIRROR
from pairsift.curation.index.items import Positions
from pairsift.curation.io.shared_keys import query
from pairsift.curation.io.shuffle import BUCKET, Bucket, Shuffler
from pairsift.curation.io.tables import matrix_column, matrix_of, with_columns
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.stored_images import hash_stored
from pairsift.curation.subsets.hash_bands import Bands, cells_of, choose_bands, split
from pairsift.curation.subsets.image_groups import ImageGroups, row_ids_in

MOST_BITS, ROWS_IN_BUCKET = 47, 2_000_000
_NEIGHBOURS, _NO_PAIRS = 4, np.zeros((0, 3), np.int64)


class Hashes(NamedTuple):
    row_ids: Positions
    bits: NDArray[np.uint8]

    @classmethod
    def read(cls, rows: pa.Table | pa.RecordBatch) -> Hashes:
        return cls(row_ids_in(rows), matrix_of(rows["bits"], np.uint8))

    def table(self) -> pa.Table:
        return pa.table({"row_id": self.row_ids, "bits": matrix_column(self.bits)})


def hashes_of(dataset: Snapshot, row_ids: Positions) -> Hashes:
    """Those of the sorted rows' images that have one. They come from the column, if the dataset has it."""
    columns = next((own for own in dataset.added.values() if own.record.command == ["score", HASH_NAME]), None)

    def in_shard(shard: int, rows: Positions) -> list[bytes | None]:
        if columns and not columns.missing(dataset.pairs_file(shard), dataset.sizes[shard]):
            return [
                text and bytes.fromhex(text) for text in dataset.read_any(shard, [HASH_NAME])[0].take(rows).to_pylist()
            ]
        return list(map(hash_stored, dataset.read_images(shard, rows)))

    shards = ((shard, rows) for shard, rows in dataset.rows_by_shard(row_ids) if len(rows))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        hashes = list(chain.from_iterable(pool.map(lambda own: in_shard(*own), shards)))
    bits = np.frombuffer(b"".join(filter(None, hashes)), np.uint8).reshape(-1, HASH_BYTES)
    return Hashes(row_ids[np.array([own is not None for own in hashes], bool)], bits)


def hash_groups(shuffler: Shuffler, dataset: Snapshot, images: ImageGroups) -> list[Bucket]:
    """Each group's hashes."""
    return shuffler.map(partial(_hashed, dataset), images.buckets)


def _hashed(dataset: Snapshot, images: Bucket) -> pa.Table:
    return hashes_of(dataset, row_ids_in(images.read())).table()


def close_pairs_within(shuffler: Shuffler, hashes: ImageGroups) -> list[Bucket]:
    """For each group, enough pairs of a `row_id` and a later `twin` to link the images whose hashes are close."""
    bands, groups = choose_bands(hashes.count, MOST_BITS), len(hashes.buckets)
    count = 1 + (len(bands) * hashes.count // ROWS_IN_BUCKET if bands.size else 0)
    cells = shuffler.shuffle(partial(_in_cells, bands, count), hashes.buckets, count)
    found = shuffler.shuffle(partial(_close_in_cells, bands, hashes.starts), cells, groups)
    return shuffler.shuffle(partial(_closest, hashes.starts), found, groups)


def _in_cells(bands: Bands, buckets: int, group: Bucket) -> pa.Table:
    hashes = Hashes.read(group.read())
    cells = cells_of(hashes.bits, bands).ravel()
    rows = Hashes(np.tile(hashes.row_ids, len(bands)), np.tile(hashes.bits, (len(bands), 1))).table()
    return with_columns(rows, cell=cells, **{BUCKET: cells % buckets})


def _close_in_cells(bands: Bands, starts: Positions, bucket: Bucket) -> pa.Table:
    hashes = Hashes.read(rows := bucket.read())
    sets = (Hashes(hashes.row_ids[own], hashes.bits[own]) for own in split(hashes.bits, rows["cell"].to_numpy(), bands))
    row_ids, twins, distances = np.concatenate([_NO_PAIRS, *(_nearest(own, own) for own in sets)]).T
    found = {"row_id": row_ids, "twin": twins, "distance": distances, BUCKET: starts.searchsorted(row_ids, "right")}
    return pa.table(found).filter(row_ids != twins)


def _closest(starts: Positions, found: Bucket) -> pa.Table:
    """Each band may propose other twins, and every pair costs a look at the pixels."""
    pairs = query(
        f"""SELECT DISTINCT least(row_id, twin) AS row_id, greatest(row_id, twin) AS twin FROM (
            SELECT row_id, unnest(min_by(twin, (distance, twin), {2 * _NEIGHBOURS})) AS twin
            FROM (SELECT row_id, twin, min(distance) AS distance FROM rows GROUP BY ALL) GROUP BY row_id
        )""",
        found.read(),
    )
    return pairs.append_column(BUCKET, pa.array(starts.searchsorted(row_ids_in(pairs), "right")))


def close_pairs(ours: Hashes, theirs: Hashes) -> Positions:
    """Rows of one of our row ids and one of theirs. Every hash of ours is compared with all of theirs."""
    return _nearest(ours, theirs)[:, :2]


def _nearest(ours: Hashes, theirs: Hashes) -> Positions:
    """Rows of our row id, theirs, and the bits in which they differ."""
    if not len(ours.bits) or not len(theirs.bits):
        return _NO_PAIRS
    # Equal hashes are searched as one, so that a picture that is there a million times costs no more.
    firsts = np.unique(theirs.bits.view(f"V{HASH_BYTES}").ravel(), return_index=True)[1]
    index: Any = faiss.IndexBinaryFlat(8 * HASH_BYTES)
    index.add(theirs.bits[firsts])
    distances, nearest = index.search(np.concatenate([ours.bits, ours.bits ^ MIRROR]), _NEIGHBOURS)
    rows, _ = close = np.nonzero((nearest >= 0) & (distances <= MOST_BITS))
    return np.column_stack(
        [ours.row_ids[rows % len(ours.bits)], theirs.row_ids[firsts[nearest[close]]], distances[close]]
    )
