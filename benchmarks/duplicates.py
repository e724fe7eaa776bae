"""`select --dedup` on real photos: Flickr8k's distinct images, and COCO's with planted copies."""

import random

import pyarrow.parquet as pq
from PIL import Image

import pairsift
from benchmarks.harness import arguments, fresh, report

EDITS = {
    "resized": lambda image, share: (image.resize([round(side * (0.4 + 0.4 * share)) for side in image.size]), 90),
    "recompressed": lambda image, share: (image, round(50 + 35 * share)),
    "cropped": lambda image, share: (
        image.crop(
            (0, round(image.height * (0.02 + 0.06 * share)), round(image.width * (0.98 - 0.06 * share)), image.height)
        ),
        90,
    ),
}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--cosines", type=float, nargs="*", default=[None, 0.92, 0.96])
    options = parser.parse_args()
    photos, dataset, chance = options.work / "planted", options.work / "planted-dataset", random.Random(0)
    originals = sorted(options.data.glob("coco/images/*.jpg"))
    if not photos.exists():
        photos.mkdir()
        for path in originals:
            (photos / f"{path.stem}-original.jpg").write_bytes(path.read_bytes())
            for name, edit in EDITS.items():
                image, quality = edit(Image.open(path).convert("RGB"), chance.random())
                image.save(photos / f"{path.stem}-{name}.jpg", quality=quality)
    lists = [options.data / f"flickr8k/{split}.parquet" for split in ("test", "train")]
    pairsift.curate(photos, dataset)
    pairsift.curate(lists, distinct := options.work / "flickr-images", caption_col="none")
    for cosine in options.cosines:
        found = {}
        for name in EDITS:  # each kind alone with the originals, so that no copy is found through another
            rule = f"url LIKE '%-original.jpg' OR url LIKE '%-{name}.jpg'"
            summary = pairsift.select(dataset, fresh(options.work / "out"), where=rule, dedup=True, cosine=cosine)
            left = pq.read_table(options.work / "out/pairs")["url"].to_pylist()
            assert len({url.partition("-")[0] for url in left}) == len(originals), "two photos were merged"
            found[name] = summary.rejects.get("near_duplicate", 0) / len(originals)
        merged = pairsift.select(distinct, fresh(options.work / "out"), dedup=True, cosine=cosine)
        report(f"cosine {cosine or 'by default'}", found=found, distinct_kept=merged.kept, merged=merged.rejects)


if __name__ == "__main__":
    main()
