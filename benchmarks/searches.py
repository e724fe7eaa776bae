"""Two searches across shards, on one core and made-up inputs: for close hashes, and for placeholders."""

import hashlib
import os
import time
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

from benchmarks.harness import arguments, fresh, report
from pairsift.curation.filters.placeholders import Sightings, find_placeholders
from pairsift.curation.io.key_history import KeyHistory
from pairsift.curation.io.shuffle import in_this_process
from pairsift.curation.subsets.hash_bands import choose_bands
from pairsift.curation.subsets.hash_search import MOST_BITS
from tests.support.hashes import flipped, pairs_found, random_hashes

_PLANTED, _SHARD_SIZE = 5000, 10_000


def search_hashes(count):
    hashes, distances = random_hashes(count), (24, MOST_BITS)
    copies = [flipped(hashes[n * _PLANTED : (n + 1) * _PLANTED], bits) for n, bits in enumerate(distances)]
    hashes[-len(distances) * _PLANTED :] = np.concatenate(copies)
    started = time.monotonic()
    found = np.bincount([first // _PLANTED for first, _ in pairs_found(hashes)]) / _PLANTED
    report(
        f"{count:,} hashes",
        seconds=round(time.monotonic() - started, 1),
        bands=len(choose_bands(count, MOST_BITS)),
        found_by_distance=dict(zip(distances, found.tolist(), strict=True)),
    )


def write_shard(path, first):
    """A tenth of the pictures are flat, and a tenth of those are one of 100 placeholders."""
    rows = range(first, first + _SHARD_SIZE)
    columns = {
        "sha256": [hashlib.sha256(str(n if n % 100 else n % 10_000).encode()).hexdigest() for n in rows],
        "url": [f"https://host-{n % 5000}.test/uploads/2024/05/a-picture-of-something-{n}.jpg" for n in rows],
        "caption": [f"A caption of about the usual length, for the picture with the number {n}" for n in rows],
        "flat": [n % 10 == 0 for n in rows],
    }
    pq.write_table(pa.table(columns), path)


def tables_of(folder, shard):
    return [folder / f"{shard}.parquet"]


def search_placeholders(folder, shards):
    folder.mkdir()
    for shard in range(shards):
        write_shard(*tables_of(folder, shard), shard * _SHARD_SIZE)
    started, sightings = time.monotonic(), Sightings(partial(tables_of, folder), None)
    with in_this_process() as shuffler:
        found = find_placeholders(shuffler, sightings, KeyHistory(folder / "keys"), shards, _SHARD_SIZE)
    seconds = round(time.monotonic() - started, 1)
    report(f"placeholders in {shards * _SHARD_SIZE:,} rows", seconds=seconds, found=len(set().union(*found.values())))
    fresh(folder)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--hashes", type=int, nargs="*", default=[100_000, 500_000])
    parser.add_argument("--shards", type=int, default=1000)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    threadpool_limits(1)
    for count in options.hashes:
        search_hashes(count)
    search_placeholders(fresh(options.work / "flat"), options.shards)


if __name__ == "__main__":
    main()
