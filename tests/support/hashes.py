"""Made-up perceptual hashes, and the search of them without a dataset."""

import numpy as np
import pyarrow as pa

from pairsift.curation.io.shuffle import in_this_process
from pairsift.curation.subsets.hash_search import Hashes, close_pairs_within
from pairsift.curation.subsets.image_groups import ImageGroups


def random_hashes(count, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, 32), dtype=np.uint8)


def flipped(hashes, bits, seed=0):
    return hashes ^ np.packbits(np.random.default_rng(seed).random((len(hashes), 256)).argsort(axis=1) < bits, axis=1)


def pairs_found(hashes, in_group=50_000):
    starts = np.arange(in_group, len(hashes), in_group)
    with in_this_process() as shuffler:
        groups = [shuffler.share(Hashes(own, hashes[own]).table()) for own in np.split(np.arange(len(hashes)), starts)]
        found = close_pairs_within(shuffler, ImageGroups(groups, starts, len(hashes)))
        pairs = pa.concat_tables(own.read() for own in found)
    return set(zip(pairs["row_id"].to_pylist(), pairs["twin"].to_pylist(), strict=True))
