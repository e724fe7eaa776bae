"""What the gallery's page asks of `serve`, on a million simulated pairs: filters, histograms and filtered searches."""

import json
import time

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import requests

import pairsift
from benchmarks.commands import simulated_dataset
from benchmarks.harness import arguments, report
from tests.support.commands import serving

_SHARES, _QUERIES = (0.5, 0.01, 0.0001), 50


def prepared_dataset(options):
    """With an index and joined columns. `distance` is high far from the queries, and `alt` is real text."""
    folder = options.work / f"browsing-{options.rows}"
    if not (dataset := folder / "dataset").exists():
        simulated_dataset(options, folder)
    if "noise" not in (rows := pairsift.open(dataset)).schema.names:
        random, texts = np.random.default_rng(0), pq.read_table(options.data / "web-captions.parquet")[0].to_pylist()
        table = rows.sql("SELECT key, -score(image_embedding, 'a dog runs through the grass') AS distance FROM pairs")
        columns = {
            "noise": random.random(len(table)),
            "licence": random.choice(["CC0", "CC BY", "unknown"], len(table)),
            "alt": [f"{texts[number % len(texts)]} {number}" for number in range(len(table))],
        }
        pairsift.join(dataset, pa.table({name: table[name] for name in table.column_names} | columns))
    if not (dataset / "index/images.json").exists():
        pairsift.index(dataset, only="images")
    return dataset


def measure(name, ask, cases):
    """The first request for a column also reads it."""
    answers, times = [], []
    for case in cases:
        started = time.perf_counter()
        answers.append(ask(case))
        times.append(1000 * (time.perf_counter() - started))
    report(name, first_ms=round(times[0]), median_ms=round(np.median(times[1:])), worst_ms=round(max(times[1:])))
    return answers


def main():
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    dataset, session = prepared_dataset(options), requests.Session()
    captions = pq.read_table(options.data / "flickr8k/test.parquet")["caption"].to_pylist()
    texts = {
        "noise": captions[:: len(captions) // _QUERIES],
        "distance": [own for own in captions if "dog" in own][:_QUERIES],
    }
    # Each request has a threshold of its own, as in a drag, so that none is answered from a cache.
    cuts = {
        (name, share): np.quantile(pairsift.open(dataset).to_table(name)[0], 1 - share * np.linspace(1, 1.01, _QUERIES))
        for name in ("similarity", "noise", "distance")
        for share in _SHARES
    }
    started = time.perf_counter()
    with serving("serve", dataset) as (address, server):
        report("start", seconds=round(time.perf_counter() - started, 1))

        def get(route, *filters, **given):
            response = session.get(f"{address}api/{route}", params=given | {"filter": list(map(json.dumps, filters))})
            response.raise_for_status()
            return response.json()

        for name in ("similarity", "noise", "licence", "alt", "host"):
            measure(
                f"histogram of {name}",
                lambda cut, name=name: get("histogram", ["similarity", ">=", cut], column=name),
                cuts["similarity", 0.5][:10],
            )
        for share in _SHARES:
            for sort in (None, "similarity"):
                measure(
                    f"filter passing {share:.2%}, sorted by {sort}",
                    lambda cut, sort=sort: get("results", ["noise", ">=", cut], sort=sort),
                    cuts["noise", share] + 1e-9 * bool(sort),
                )
        measure("text filter", lambda word: get("results", ["alt", "contains", word]), captions[0].split())
        searches = {}
        for name, share in ((name, share) for name in texts for share in _SHARES):
            for k in (10, 48):
                cases = [(text, cut + 1e-9 * k) for text, cut in zip(texts[name], cuts[name, share], strict=True)]
                label = f"search for {k}, with {name} passing {share:.2%}"
                found = measure(
                    label, lambda case, name=name, k=k: get("results", [name, ">=", case[1]], text=case[0], k=k), cases
                )
                searches[label] = name, k, cases, [answer["cards"] for answer in found]
        cards = get("results", text="a dog")["cards"]
        measure("details", lambda card: get(f"pairs/{card['key']}"), cards[:10])
        measure("near-copies", lambda card: get(f"pairs/{card['key']}/copies"), cards[:10])
        marks = [card | {"wanted": number % 2} for number, card in enumerate(cards)]
        measure(
            "probe",
            lambda count: session.post(f"{address}api/probe", json=marks[:count]).json()["ranking"],
            range(2, 22),
        )
        report("server", gb=round(psutil.Process(server.pid).memory_info().rss / 1e9, 1))
    gallery = pairsift.Gallery(dataset)
    for label, (name, k, cases, answers) in searches.items():
        truths = (gallery.search(text, k, where=f"{name} >= {cut}", exact=True) for text, cut in cases)
        shared = [
            {hit["key"] for hit in truth} & {card["key"] for card in cards}
            for truth, cards in zip(truths, answers, strict=True)
        ]
        report(label, recall=round(np.mean(list(map(len, shared))) / k, 3))


if __name__ == "__main__":
    main()
