"""`select --dedup` on photos that its limits were not chosen on: Flickr8k's, as they are and with planted copies."""

import io
import random
from unittest.mock import patch

import pyarrow.parquet as pq
from PIL import Image

import pairsift
from benchmarks import galleries
from benchmarks.harness import arguments, fresh, report
from pairsift.curation.subsets import hash_search
from pairsift.curation.subsets.hash_bands import choose_bands
from tests.support.edits import EDITS, text_card


def plant(photos, folder):
    chance = random.Random(0)
    folder.mkdir()
    for number, photo in enumerate(photos):
        (folder / f"{number}-original.jpg").write_bytes(photo)
        for name, edit in EDITS.items():
            (folder / f"{number}-{name}.jpg").write_bytes(edit(Image.open(io.BytesIO(photo)).convert("RGB"), chance))


def main():
    parser = arguments(__doc__)
    parser.add_argument("--photos", type=int, default=200)
    parser.add_argument("--cosines", type=float, nargs="*", default=[None, 0.96])
    options = parser.parse_args()
    work, out = options.work, options.work / "out"
    if not (work / "copies").exists():
        plant(galleries.photos(options.data, "test")[: options.photos], work / "copies")
    pairsift.curate(work / "copies", planted := work / "copies-dataset")
    (work / "cards").mkdir(exist_ok=True)
    for number in range(100):
        (work / f"cards/{number}.jpg").write_bytes(text_card(random.Random(number)))
    pairsift.curate(work / "cards", cards := work / "cards-dataset")
    lists = [options.data / f"flickr8k/{split}.parquet" for split in ("test", "train")]
    pairsift.curate(lists, distinct := work / "flickr-images", caption_col="none")

    def measure(name, cosine):
        found, originals_kept = {}, {}
        for edit in EDITS:  # each kind alone with the originals, so that no copy is found through another
            rule = f"url LIKE '%-original.jpg' OR url LIKE '%-{edit}.jpg'"
            summary = pairsift.select(planted, fresh(out), where=rule, dedup=True, cosine=cosine)
            left = pq.read_table(out / "pairs")["url"].to_pylist()
            assert len({url.partition("-")[0] for url in left}) == options.photos, "two photos were merged"
            found[edit] = summary.rejects.get("near_duplicate", 0) / options.photos
            originals_kept[edit] = sum("original" in url for url in left) / options.photos
        merged = {
            dataset.name: pairsift.select(dataset, fresh(out), dedup=True, cosine=cosine).rejects
            for dataset in (distinct, cards)
        }
        report(name, found=found, originals_kept=originals_kept, merged=merged)

    for cosine in options.cosines:
        measure(f"cosine {cosine or 'by default'}", cosine)
    with patch.object(hash_search, "choose_bands", return_value=choose_bands(500_000_000, hash_search.MOST_BITS)):
        measure("with the bands for 500 million hashes", None)


if __name__ == "__main__":
    main()
