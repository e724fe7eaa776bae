"""The stages that span a whole job, on a Dask cluster of one single-core worker and on one of two."""

import hashlib
import json

import duckdb

from benchmarks import planning
from benchmarks.commands import simulated_dataset
from benchmarks.harness import PAIRSIFT, arguments, fresh, report, timed
from tests.support.cluster import dask_cluster

_ROWS_IN_LIST = 5_000_000


def compare(name, options, run):
    """`run` takes the flags for a cluster, and returns its timing and a digest of its result."""
    found = {}
    for count in options.workers:
        with dask_cluster(options.work, count, pinned=True) as (address, _):
            timing, result = found[count] = run(["--scheduler", address])
        report(f"{name}, {count} workers", seconds=timing.seconds, driver_gb=timing.total_gb, result=result)
    if len(found) == 2:
        (one, first), (two, second) = found[1], found[2]
        report(name, ratio=round(one.seconds / two.seconds, 2), same_result=first == second)


def digest(files, columns):
    return duckdb.sql(
        f"SELECT count(*), sum(md5_number_lower(concat({columns})) >> 32) FROM read_parquet('{files}')"
    ).fetchall()[0]


def plan(options, log):
    (folder := options.work / f"lists-{options.listed}").mkdir(exist_ok=True)
    out, starts = options.work / "planned", range(0, options.listed, _ROWS_IN_LIST)
    lists = {folder / f"{start:011d}.parquet": range(start, start + _ROWS_IN_LIST) for start in starts}
    further = {folder / "further.parquet": range(options.listed, options.listed + 100_000)}
    for path, rows in (lists | further).items():
        if not path.exists():
            planning.write(path, options.data, rows, planning.FORMATS["parquet"])

    def run(flags):
        timing = planning.until_first_request(["download", *lists, "-o", fresh(out), *flags], log)
        return timing, digest(out / ".pairsift/plan/repeats/*.parquet", "filename, position")

    compare("planning", options, run)
    timing = planning.until_first_request(["download", *lists, *further, "-o", out], log)
    report("appending 100,000 rows, with no cluster", **timing._asdict())
    fresh(out)


def vectors(options, log):
    folder = options.work / f"commands-{options.rows}"
    dataset, out = (folder / "dataset").absolute(), folder / "out"
    if not dataset.exists():
        simulated_dataset(options, folder)

    def dedup(flags):
        timing = timed([PAIRSIFT, "select", dataset, "-o", fresh(out), "--dedup", *flags], log=log)
        return timing, digest(out / "rejects/*.parquet", "uid, detail")

    def index(flags):
        timing = timed([PAIRSIFT, "index", dataset, "--only", "images", "--rebuild", *flags], log=log)
        built = json.loads((dataset / "index/images.json").read_text())
        report("index", tunings=built["tunings"])
        return timing, hashlib.sha256(json.dumps(built["files"], sort_keys=True).encode()).hexdigest()[:16]

    for name, run in (("dedup", dedup), ("index", index)):
        if name in options.parts:
            compare(name, options, run)
    fresh(out)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--listed", type=int, default=100_000_000, help="rows to plan, a multiple of five million")
    parser.add_argument("--rows", type=int, default=5_000_000, help="vectors, a multiple of 50,000")
    parser.add_argument("--parts", nargs="+", default=["planning", "dedup", "index"])
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 1])
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    if "planning" in options.parts:
        plan(options, options.work / "log")
    if {"dedup", "index"} & set(options.parts):
        vectors(options, options.work / "log")


if __name__ == "__main__":
    main()
