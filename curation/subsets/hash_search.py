"""Images whose perceptual hashes are close, as they are or mirrored."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, NamedTuple

import faiss
import numpy as np
from numpy.typing import NDArray

from pairsift.curation.images.perceptual import HASH_BYTES, HASH_NAME, MIRROR
from pairsift.curation.index.items import Positions
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.stored_images import hash_stored

# Beyond this many, hashes are looked up by each of their 16-bit parts. That finds every pair within 31 bits.
EXACT_UP_TO = 30_000
_MOST_BITS, _PARTS, _NEIGHBOURS = 47, 16, 4


class Hashes(NamedTuple):
    row_ids: Positions
    bits: NDArray[np.uint8]


def hashes_of(dataset: Snapshot, row_ids: Positions) -> Hashes:
    """Those of the sorted rows' images that have one. They come from the column, if the dataset has it."""
    columns = next((own for own in dataset.added.values() if own.record.command == ["score", HASH_NAME]), None)

    def in_shard(shard: int, rows: Positions) -> list[bytes | None]:
        if not len(rows):
            return []
        if columns and not columns.missing(dataset.pairs_file(shard), dataset.sizes[shard]):
            return [
                text and bytes.fromhex(text) for text in dataset.read_any(shard, [HASH_NAME])[0].take(rows).to_pylist()
            ]
        return list(map(hash_stored, dataset.read_images(shard, rows)))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        hashes = list(chain.from_iterable(pool.map(in_shard, *zip(*dataset.rows_by_shard(row_ids), strict=True))))
    bits = np.frombuffer(b"".join(filter(None, hashes)), np.uint8).reshape(-1, HASH_BYTES)
    return Hashes(row_ids[np.array([own is not None for own in hashes], bool)], bits)


def close_pairs(ours: Hashes, theirs: Hashes) -> Positions:
    """Rows of one of our row ids and one of theirs. Within one set, enough pairs to link each group."""
    if not len(ours.bits) or not len(theirs.bits):
        return np.zeros((0, 2), np.int64)
    # Equal hashes are searched as one, so that a picture that is there a million times costs no more.
    distinct, firsts = np.unique(theirs.bits.view(f"V{HASH_BYTES}").ravel(), return_index=True)
    index: Any = faiss.IndexBinaryFlat(8 * HASH_BYTES)
    if len(distinct) > EXACT_UP_TO:
        index = faiss.IndexBinaryMultiHash(8 * HASH_BYTES, _PARTS, 8 * HASH_BYTES // _PARTS)
        index.nflip = 1
    index.add(theirs.bits[firsts])
    pairs = []
    for queries in (ours.bits, ours.bits ^ MIRROR):
        distances, nearest = index.search(queries, _NEIGHBOURS)
        rows, ranks = np.nonzero((nearest >= 0) & (distances <= _MOST_BITS))
        pairs.append(np.column_stack([ours.row_ids[rows], theirs.row_ids[firsts[nearest[rows, ranks]]]]))
    return np.concatenate(pairs)
