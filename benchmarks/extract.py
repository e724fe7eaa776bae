"""`pairsift extract` beside cc2dataset's `process_wat`, on one core and one simulated WAT file."""

import gzip
import hashlib
import html
import os
import random
import subprocess
import sys
from statistics import median_low

import can_ada
import pyarrow.parquet as pq

from benchmarks.harness import PAIRSIFT, arguments, fresh, report, timed
from tests.support.crawls import image_link, wat_page, wat_record

# Its module imports Spark, which `process_wat` does not use.
PEER = """
import sys, time
from unittest.mock import MagicMock
sys.modules.update(dict.fromkeys(["pyspark", "pyspark.sql", "pyspark.sql.functions"], MagicMock()))
from cc2dataset.main import process_wat
started = time.monotonic()
pairs = list(process_wat(sys.argv[1], "image"))
print("seconds", time.monotonic() - started)
import pyarrow as pa, pyarrow.parquet as pq
pq.write_table(pa.table({"url": [own[1] for own in pairs], "alt": [own[2] for own in pairs]}), sys.argv[2])
"""


def page_records(number, captions, words, chance):
    """A request, a response and a record of the fetch, as Common Crawl has for each page."""

    def slug():
        return "-".join(chance.choices(words, k=chance.randint(1, 4)))

    def digest(text):
        return hashlib.sha1(f"{number} {text}".encode()).hexdigest()

    site = f"https://www.{slug()}.example"
    url, sections = f"{site}/{slug()}/{slug()}.html", [slug() for _ in range(6)]
    starts = [site, site, "", "", "..", f"//cdn.{site[12:]}"]
    links = [
        {
            "path": "A@/href",
            "url": f"{chance.choice(starts)}/{chance.choice(sections)}/{slug()}",
            "text": slug().replace("-", " "),
        }
        for _ in range(int(chance.expovariate(1 / 170)))
    ]
    for _ in range(int(chance.expovariate(1 / 15))):
        path = f"{chance.choice(starts)}/uploads/{chance.randint(2010, 2024)}/{slug()}.jpg"
        path += chance.choice(["", "", "", f"?w={chance.randint(50, 999)}&amp;q=80"])
        links.insert(
            chance.randint(0, len(links)),
            image_link(path, html.escape(chance.choice(captions)) if chance.random() < 0.47 else ""),
        )
    head = {
        "Title": chance.choice(captions),
        "Metas": [
            {"name": name, "content": chance.choice(captions)}
            for name in ("description", "og:title", "keywords", "og:description")
        ]
        + [{"name": "robots", "content": "index, follow"}],
        "Link": [{"path": "LINK@/href", "url": f"{site}/assets/{slug()}.css", "rel": "stylesheet"} for _ in range(12)],
        "Scripts": [
            {"path": "SCRIPT@/src", "url": f"{site}/assets/{slug()}.js", "type": "text/javascript"} for _ in range(12)
        ],
    }
    headers = {"Content-Type": "text/html; charset=UTF-8"} | {f"X-Header-{n}": digest(n)[:16] for n in range(14)}
    fetch = {
        "Headers": {f"Field-{n}": "text/html,application/xhtml+xml;q=0.9" for n in range(12)},
        "Digest": digest(""),
    }
    yield wat_record(url, {"HTTP-Request-Metadata": fetch}, "request")
    yield wat_page(url, head=head, headers=headers, links=links)
    yield wat_record(url, {"WARC-Metadata-Metadata": fetch}, "metadata")


def simulate(path, data, pages, seed=0):
    captions, chance = pq.read_table(data / "web-captions.parquet")["caption"].to_pylist(), random.Random(seed)
    words = [word.lower() for caption in captions for word in caption.split() if word.isascii() and word.isalpha()]
    with (draft := path.with_suffix(".draft")).open("wb") as file:
        for number in range(pages):
            file.writelines(gzip.compress(own, 6) for own in page_records(number, captions, words, chance))
    draft.rename(path)


def missed(theirs, ours):
    """Their pairs are as the page wrote them, so they are first decoded and normalised."""
    kept = set(
        zip(*(column.to_pylist() for column in pq.read_table(ours, columns=["url", "caption"]).columns), strict=True)
    )
    found = {
        (can_ada.parse(row["url"].replace("&amp;", "&")).href, " ".join(html.unescape(row["alt"]).split()))
        for row in pq.read_table(theirs).to_pylist()
    }
    return {"their_pairs": len(found), "our_pairs": len(kept), "missed": len(found - kept)}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--pages", type=int, default=35_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    wat, log, lists = options.work / f"simulated-{options.pages}.wat.gz", options.work / "log", options.work / "lists"
    if not wat.exists():
        simulate(wat, options.data, options.pages)
    python = options.peers.with_name("cc2dataset") / "bin/python"
    if not options.only_ours and not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        for packages in (
            "--no-deps cc2dataset==1.5.0",
            "--no-warn-conflicts fastwarc pysimdjson fsspec loguru pyarrow",
        ):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages.split()], check=True)
    pinned = ["taskset", "-c", min(os.sched_getaffinity(0))]
    ours, theirs, alone = [], [], []
    for _ in range(options.rounds):  # in turns, as the runs are short and the machine's speed drifts
        ours.append(timed([*pinned, PAIRSIFT, "extract", wat, "-o", fresh(lists)], log=log))
        if not options.only_ours:
            theirs.append(timed([*pinned, python, "-c", PEER, wat, options.work / "theirs.parquet"], log=log))
            alone.append(round(float(log.read_text().rpartition("seconds ")[2]), 1))
    report("pairsift extract", megabytes=wat.stat().st_size // 10**6, **(usual := median_low(ours))._asdict())
    if not options.only_ours:
        report("cc2dataset", **median_low(theirs)._asdict(), process_wat_seconds=median_low(alone))
        report(
            "speed-up",
            whole=round(median_low(theirs).seconds / usual.seconds, 2),
            over_process_wat=round(median_low(alone) / usual.seconds, 2),
        )
        report("pairs", **missed(options.work / "theirs.parquet", lists))


if __name__ == "__main__":
    main()
