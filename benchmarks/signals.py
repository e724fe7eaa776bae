"""What the signals are worth on Flickr8k, and what a column costs on a million simulated rows."""

import io
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import pairsift
from benchmarks import galleries
from benchmarks.commands import simulated_dataset
from benchmarks.harness import PAIRSIFT, arguments, fresh, report, timed
from tests.support.data import encoded
from tests.support.edits import watermarked
from tests.support.embeddings import import_synthetic, write_part

_WRONG_KEPT = 0.01


def contrast(options):
    """Each test pair, and its caption with ten other images. The bank holds only training images."""
    test, bank = (galleries.curated(options.data, options.work, split) for split in ("test", "train"))
    pairs = pq.read_table(test / "pairs").to_pandas()
    images, texts, ids = np.stack(pairs.image_embedding), np.stack(pairs.text_embedding), pairs.image_id.to_numpy()
    others = np.random.default_rng(0).integers(len(pairs), size=10 * len(pairs))
    own = np.arange(len(others)) % len(pairs)
    others, own = others[differ := ids[others] != ids[own]], own[differ]
    folder, scores = fresh(options.work / "contrast"), []
    for name, vectors in {"true": (images, texts), "wrong": (images[others], texts[own])}.items():
        write_part(folder / name, 0, *vectors)
        import_synthetic(folder / name, dataset := folder / f"{name}-dataset")
        pairsift.score(dataset, "contrast", bank=bank)
        scores.append(pairsift.sql(dataset, "SELECT similarity, contrast FROM pairs").to_pandas())
    lost = (scores[0] <= scores[1].quantile(1 - _WRONG_KEPT)).mean()
    report("true pairs lost", **lost.round(4), ratio=round(lost.contrast / lost.similarity, 3))


def probe(options):
    """Three in ten of 1,000 photos get a watermark. Each probe is judged on the 900 that it did not see."""
    photos, dataset, chance = options.work / "watermarks", fresh(options.work / "watermarks-dataset"), random.Random(0)
    photos.mkdir(exist_ok=True)
    for number, photo in enumerate(galleries.photos(options.data, "train")[:1000]):
        image, marked = Image.open(io.BytesIO(photo)).convert("RGB"), chance.random() < 0.3
        saved = watermarked(image, chance) if marked else encoded(image, quality=90)
        (photos / f"{number}-{'marked' if marked else 'clean'}.jpg").write_bytes(saved)
    pairsift.curate(photos, dataset)
    rows = pairsift.sql(dataset, "SELECT uid, url LIKE '%marked%' AS label FROM pairs").to_pandas()
    for seed in range(5):
        examples = rows.sample(100, random_state=seed)
        quality = pairsift.score(dataset, "watermark", examples=examples, replace=True).quality
        query = "SELECT uid, watermark, score(image_embedding, 'a watermark') AS prompt FROM pairs"
        unseen = pairsift.sql(dataset, query).to_pandas().merge(rows.drop(examples.index))
        areas = {name: _auc(unseen[name].to_numpy(), unseen.label.to_numpy()) for name in ("watermark", "prompt")}
        report("AUC", **areas, cross_validated=round(quality.auc, 3))


def _auc(scores, labels):
    return round(float((scores[labels, None] > scores[~labels]).mean()), 3)


def cost(options):
    folder = options.work / f"commands-{options.rows}"
    if not (dataset := folder / "dataset").exists():
        simulated_dataset(options, folder)
    uids = pq.read_table(dataset / "pairs", columns=["uid"])["uid"].take(
        np.random.default_rng(0).permutation(options.rows)
    )
    pq.write_table(pa.table({"uid": uids, "stars": np.arange(len(uids)) % 5}), table := folder / "stars.parquet")

    def files():
        return {
            path: path.stat().st_mtime_ns
            for part in ("pairs", "images", "index")
            for path in (dataset / part).rglob("*")
        }

    before = files()
    for name, (command, *words) in {
        "join": ["join", table],
        "head": ["score", "aesthetic", "--head", options.data / "heads/sa_0_4_vit_b_32_linear.pth"],
        "contrast": ["score", "contrast"],
    }.items():
        report(name, **timed([PAIRSIFT, command, dataset, *words], log=options.work / "log")._asdict())
    assert files() == before
    fresh(dataset / "columns")


def main():
    parts = {part.__name__: part for part in (contrast, probe, cost)}
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="a multiple of 50,000")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
