"""Every command that works on a dataset, through the CLI and Python: on the demo's, and on simulated embeddings."""

import json
import sys
import time

import numpy as np
import pyarrow.parquet as pq
import requests

import pairsift
from benchmarks import galleries
from benchmarks.harness import PAIRSIFT, arguments, fresh, report, timed
from tests.support.commands import serving, without_progress
from tests.support.embeddings import import_synthetic, write_part

_COPY = """import duckdb, sys
rows = f"read_parquet('{sys.argv[1]}/pairs/*.parquet')"
cut = duckdb.sql(f"SELECT quantile_disc(similarity, 0.7) FROM {rows}").fetchall()[0][0]
duckdb.sql(f"COPY (FROM {rows} WHERE similarity >= {cut}) TO '{sys.argv[2]}'")"""
_PART, _PLANTED = 50_000, 500


def simulated_dataset(options, folder, shard_size=10_000):
    """Images and captions by the gallery's recipe, each from the real ones. One image in a hundred is a near-copy."""
    real, train, _ = galleries.flickr8k(options.data, options.work)
    random, texts = np.random.default_rng(1), np.stack(train.text_embedding).astype(np.float32)
    for part in range(options.rows // _PART):
        images, captions = (galleries.simulated(side, _PART, random) for side in (real, texts))
        images[-_PLANTED:] = images[:_PLANTED] + 0.01 * random.standard_normal((_PLANTED, 512))
        write_part(folder / "given", part, images.astype(np.float16), captions.astype(np.float16))
    import_synthetic(folder / "given", folder / "dataset", shard_size=shard_size)
    fresh(folder / "given")


def over_http(dataset):
    started = time.monotonic()
    with serving("serve", dataset) as (address, _):
        figures, api = {"start_seconds": round(time.monotonic() - started, 1)}, address.partition("?")[0] + "api"
        for name, route in [("info", "info"), ("search", "search?text=a+dog"), ("rejects", "rejects")]:
            answers = [requests.get(f"{api}/{route}") for _ in range(5)]
            answers[0].raise_for_status()
            times = [round(1000 * answer.elapsed.total_seconds()) for answer in answers]
            figures[f"{name}_ms"] = {"first": times[0], "later": sorted(times[1:])[2]}
    return figures


def main():
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="a multiple of 50,000, or 0 for the demo")
    parser.add_argument("--shards", type=int, help="by default, one for each 10,000 rows")
    parser.add_argument("--only", nargs="+", help="run only these commands")
    options = parser.parse_args()
    folder, log = (
        options.work / "-".join(map(str, ["commands", options.rows, *filter(None, [options.shards])])),
        options.work / "log",
    )
    dataset, out = folder / "dataset", folder / "out"
    if not dataset.exists():
        size = options.rows // options.shards if options.shards else 10_000
        simulated_dataset(options, folder, size) if options.rows else pairsift.demo(folder)
    first = pq.read_table(dataset / "pairs/00000.parquet", columns=["image_id", "caption_id", "url"])
    pq.write_table(first[:500].drop_columns("url"), known := folder / "known.parquet")
    (folder / "takedowns.txt").write_text(first["url"][-1].as_py())
    proposals = {"queries": 10_100, "known": known} if options.rows else {}
    steps = {
        "sql": ("sql", [dataset, "SELECT avg(similarity) FROM pairs"], {}),
        "sql with score": ("sql", [dataset, "SELECT avg(score(image_embedding, 'a dog')) FROM pairs"], {}),
        "select top": ("select", [dataset], {"output": out, "top_fraction": 0.3}),
        "select dedup": ("select", [dataset], {"output": out, "dedup": True}),
        "report": ("report", [dataset], {"output": out}),
        "check": ("check", [dataset], {}),
        "export": ("export", [dataset], {"output": out, "format": "clip-retrieval" if options.rows else "webdataset"}),
        "index": ("index", [dataset], {"rebuild": True}),
        "search": ("search", [dataset, "a dog"], {}),
        "search with where": ("search", [dataset, "a dog"], {"where": "similarity > 0.25"}),
        "verify export": ("verify export", [dataset], {"output": out, **proposals}),
        "remove, preview": ("remove", [dataset, folder / "takedowns.txt"], {}),
    } | ({} if options.rows else {"eval": ("eval", [dataset], {})})
    for name, (command, words, given) in steps.items():
        if options.only and command not in options.only:
            continue
        flags = [
            word for key, value in given.items() for word in (f"--{key.replace('_', '-')}", value) if word is not True
        ]
        fresh(out)
        timing = timed(
            [PAIRSIFT, *command.split(), *words, *flags, "--json", *["--dry-run"] * (command == "remove")], log=log
        )
        printed, figures = json.loads(without_progress(log.read_text())), timing._asdict()
        figures |= {key: printed[key] for key in ("rejects", "candidates") if key in printed}
        if timing.seconds < 10:  # otherwise start-up is the only difference
            fresh(out)
            started = time.monotonic()
            getattr(pairsift, command.replace(" ", "_"))(*words, **given)
            figures["python_seconds"] = round(time.monotonic() - started, 2)
        report(name, **figures)
        if name == "select top":
            report(
                "DuckDB COPY", **timed([sys.executable, "-c", _COPY, dataset, out / "copy.parquet"], log=log)._asdict()
            )
    fresh(out)
    if "serve" in (options.only or ["serve"]):
        report("serve", **over_http(dataset))


if __name__ == "__main__":
    main()
