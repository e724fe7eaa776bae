"""Two workers against one on a real Dask cluster, and the driver of a job of half a million shards."""

import json
import os
import time

import pyarrow.parquet as pq

import pairsift
from benchmarks import web
from benchmarks.corpus import make_pairs
from benchmarks.harness import PAIRSIFT, arguments, fresh, report, timed
from tests.support.cluster import dask_cluster
from tests.support.data import small_jpeg, write_list
from tests.support.web import Web

SHARDS = 500_000


def workers(options):
    pairs = make_pairs(options.data, options.work, 4000)
    lists = [web.write_list(part, "https", options.work / f"{len(part)}.parquet") for part in (pairs[:200], pairs)]
    seconds, kept = {}, []
    with web.serving(options.work) as env:
        os.environ |= env
        for count in (1, 2):
            with dask_cluster(options.work, count, pinned=True) as (address, _):
                for listed in lists:  # the first loads the model
                    started, out = time.monotonic(), fresh(options.work / "out")
                    pairsift.curate(listed, out, scheduler=address, shard_size=100, allow_private_hosts=True)
                seconds[count] = round(time.monotonic() - started, 1)
                kept.append(pq.read_table(out / "pairs")["uid"].to_pylist())
    report(
        "workers of one core", seconds=seconds, ratio=round(seconds[1] / seconds[2], 2), same_rows=kept[0] == kept[1]
    )


def driver(options):
    """A real shard's plan and commit are copied, to make a job that is half done."""
    server, out = Web(hosts=1), fresh(options.work / "half-done")
    listed = write_list(options.work / "one.csv", [(server.url("/a"), "a cat")])
    pairsift.download(listed, out, allow_private_hosts=True)
    state = out / ".pairsift"
    manifest, commit = (json.loads((state / name).read_text()) for name in ("manifest.json", "commits/00000-0.json"))
    manifest["shards"], manifest["inputs"][0]["shard_ranges"] = SHARDS, [[0, SHARDS]]
    (state / "manifest.json").write_text(json.dumps(manifest))
    for shard in range(1, SHARDS):
        if shard < SHARDS // 2:
            (state / f"commits/{shard:05d}-0.json").write_text(json.dumps(commit | {"shard": shard}))
        else:
            (state / f"plan/{shard:05d}.parquet").symlink_to("00000.parquet")
    server.seen.clear()
    server.serve("/a", small_jpeg())
    command = [PAIRSIFT, "download", listed, "-o", out, "--allow-private-hosts", "--workers", 2]
    report(
        f"{SHARDS:,} shards, until the first request",
        **timed(command, log=options.work / "log", until=lambda: server.seen)._asdict(),
    )
    time.sleep(2)
    fresh(out)


if __name__ == "__main__":
    given = arguments(__doc__).parse_args()
    driver(given)
    workers(given)
