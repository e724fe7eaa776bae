"""Images whose perceptual hashes are close, as they are or mirrored."""

import os
from collections.abc import Iterable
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
from pairsift.curation.io.shuffle import BUCKET, Bucket, Shuffler
from pairsift.curation.io.tables import matrix_column, matrix_of
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.stored_images import hash_stored
from pairsift.curation.subsets.image_groups import ImageGroups, row_ids_in

HASHES_IN_TASK = 200_000
_MOST_BITS, _NEIGHBOURS = 47, 4


class Hashes(NamedTuple):
    row_ids: Positions
    bits: NDArray[np.uint8]

    @classmethod
    def read(cls, rows: pa.Table | pa.RecordBatch) -> "Hashes":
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
    """The images' hashes, in blocks of even size. Equal ones are in the same block."""
    blocks = 1 + images.count // HASHES_IN_TASK
    return shuffler.shuffle(partial(_hashed, dataset, blocks), images.buckets, blocks)


def _hashed(dataset: Snapshot, blocks: int, images: Bucket) -> pa.Table:
    hashes = hashes_of(dataset, row_ids_in(images.read()))
    mixed = np.bitwise_xor.reduce(hashes.bits.view(np.uint32), axis=1)
    return hashes.table().append_column(BUCKET, pa.array(mixed % blocks))


def close_pairs_within(shuffler: Shuffler, dataset: Snapshot, images: ImageGroups) -> list[Bucket]:
    """For each group, enough pairs of a `row_id` and a later `twin` to link all images whose hashes are close."""
    blocks = shuffler.map(Bucket.read, hash_groups(shuffler, dataset, images))  # every task reads each, so in one piece
    return shuffler.shuffle(partial(_close_to_block, blocks, images.starts), blocks, len(images.buckets))


def _close_to_block(blocks: list[Bucket], starts: Positions, block: Bucket) -> pa.Table:
    onwards = (Hashes.read(own.read()) for own in blocks[blocks.index(block) :])
    pairs = np.sort(close_pairs(onwards, Hashes.read(block.read())), axis=1)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    return pa.table({"row_id": pairs[:, 0], "twin": pairs[:, 1], BUCKET: starts.searchsorted(pairs[:, 0], "right")})


def close_pairs(ours: Iterable[Hashes], theirs: Hashes) -> Positions:
    """Rows of one of our row ids and one of theirs. Within one set, enough pairs to link each group."""
    pairs = [np.zeros((0, 2), np.int64)]
    if not len(theirs.bits):
        return pairs[0]
    # Equal hashes are searched as one, so that a picture that is there a million times costs no more.
    firsts = np.unique(theirs.bits.view(f"V{HASH_BYTES}").ravel(), return_index=True)[1]
    index: Any = faiss.IndexBinaryFlat(8 * HASH_BYTES)  # at this distance, FAISS's hash tables are no faster
    index.add(theirs.bits[firsts])
    for own in (own for own in ours if len(own.bits)):
        for queries in (own.bits, own.bits ^ MIRROR):
            distances, nearest = index.search(queries, _NEIGHBOURS)
            rows, ranks = np.nonzero((nearest >= 0) & (distances <= _MOST_BITS))
            pairs.append(np.column_stack([own.row_ids[rows], theirs.row_ids[firsts[nearest[rows, ranks]]]]))
    return np.concatenate(pairs)
