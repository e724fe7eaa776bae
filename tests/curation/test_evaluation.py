import json
import os
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import pairsift
from pairsift import PairsiftError
from pairsift.curation.evaluation.metrics import ranks_of, score_query
from pairsift.schemas.options import DEFAULT_MODEL
from tests.support.commands import run
from tests.support.data import SHARED, lay, photo, write_list
from tests.support.eccv import ECCV_LABELS, by_eccv_caption, largest_difference
from tests.support.embeddings import coco_like, dataset_of, synthetic


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=120))
def test_ranks_are_those_of_a_sort_that_puts_negatives_first_in_a_tie(items):
    scores, positives = (
        np.float32([score / 7 for score, _ in items]),
        [n for n, (_, right) in enumerate(items) if right],
    )
    in_order = sorted(items, key=lambda item: (-item[0], item[1]))
    assert ranks_of(scores, positives) == [rank for rank, (_, right) in enumerate(in_order, 1) if right]


def test_a_positive_outside_the_gallery_still_counts_in_r():
    assert score_query([1, 3, 9], positives=4, beyond=99) == (1, pytest.approx((1 + 2 / 3) / 4), 0.5)


def test_equal_to_the_eccv_caption_package_on_its_own_labels(tmp_path):
    dataset, images, captions = coco_like(tmp_path, ECCV_LABELS)
    ours = pairsift.eval(dataset, positives=ECCV_LABELS)
    assert largest_difference(ours, by_eccv_caption(images, captions, depth=300)) < 1e-6
    assert (ours["labels"], ours["t2i"]["queries"], ours["i2t"]["queries"], ours["notes"]) == ("eccv", 1332, 1261, [])
    assert 10 < ours["benchmarks"]["coco_5k"]["t2i"]["r@1"] < 90


def test_a_constant_embedding_scores_nothing(tmp_path):
    same = np.eye(512, dtype=np.float16)[[0] * 50]
    result = pairsift.eval(dataset_of(tmp_path, same, same))
    assert result["rsum"] == result["t2i"]["map@r"] == 0
    assert result["i2t"]["median_rank"] == 50


def test_intervals_further_positives_and_comparison(tmp_path, capsys):
    (images, texts), ids = synthetic(400, seed=0), {"image_id": range(400), "caption_id": range(400)}
    noise = np.random.default_rng(0).standard_normal(texts.shape)
    folders = [dataset_of(tmp_path / str(level), images, texts + level * noise, **ids) for level in (0, 0.1, 0.3)]
    own = pairsift.eval(folders[1])["t2i"]
    low, high = own["intervals"]["r@1"]
    assert high - low == pytest.approx(2 * 1.96 * (own["r@1"] * (100 - own["r@1"]) / 400) ** 0.5, rel=0.15)
    everything = write_list(tmp_path / "more.csv", [(0.0, n) for n in range(400)], ("Image ID", "Caption ID"))
    expanded = pairsift.eval(folders[1], positives=everything)
    assert expanded["i2t"]["r_precision"] > 0
    assert expanded["labels"] == "expanded"
    assert expanded["t2i"]["r@10"] >= own["r@10"]
    assert not expanded["notes"]
    both = json.loads(run(capsys, "eval", *folders, "--json")[1])
    sums = [result["rsum"] for result in both["datasets"].values()]
    assert sums == sorted(sums, reverse=True)
    assert both["kendall_tau"]["r@1"]["map@r"] == pytest.approx(1)
    assert "Kendall" in run(capsys, "eval", *folders)[1]
    with pytest.raises(PairsiftError, match="different pairs"):
        pairsift.eval([folders[0], dataset_of(tmp_path / "fewer", images[:9], texts[:9])])
    with pytest.raises(PairsiftError, match="share their ids"):
        pairsift.eval(tmp_path / "fewer/dataset", positives=ECCV_LABELS)
    pairsift.select(folders[0], tmp_path / "best", top_fraction=0.5)
    assert "flatters" in pairsift.eval(tmp_path / "best")["notes"][0]


@pytest.mark.skipif(
    not SHARED.exists() or not os.environ.get("PAIRSIFT_SLOW"), reason="needs Flickr8k and PAIRSIFT_SLOW=1"
)
def test_flickr8k_gives_the_published_recalls(tmp_path):
    pairsift.curate(SHARED / "flickr8k/test.parquet", tmp_path / "out", threshold=None)
    result = pairsift.eval(tmp_path / "out")
    found = [result[way][f"r@{k}"] for way in ("t2i", "i2t") for k in (1, 5, 10)]
    assert found == pytest.approx([54.04, 80.84, 88.86, 71.3, 91.2, 96.6], abs=0.5)


@pytest.mark.skipif(not SHARED.exists(), reason="needs SugarCrepe's files and COCO's photos")
def test_sugarcrepe_agrees_with_open_clip(tmp_path):
    import open_clip
    import torch

    pairsift.curate(SHARED / "coco/images", tmp_path / "coco", precision="fp32")
    found = pairsift.eval(tmp_path / "coco", sugarcrepe=SHARED / "sugarcrepe")["sugarcrepe"]
    model, _, prepare = open_clip.create_model_and_transforms(DEFAULT_MODEL)
    tokenizer = open_clip.get_tokenizer(DEFAULT_MODEL)

    @torch.no_grad()
    def is_right(entry):
        image = model.eval().encode_image(prepare(Image.open(SHARED / "coco/images" / entry["filename"]))[None])[0]
        right, wrong = (
            model.encode_text(tokenizer([entry["caption"], entry["negative_caption"]]), normalize=True) @ image
        )
        return bool(right > wrong)

    assert len(found) == 7
    for kind in ("swap_att", "swap_obj"):
        entries = json.loads((SHARED / f"sugarcrepe/{kind}.json").read_text()).values()
        assert found[kind]["accuracy"] == pytest.approx(100 * np.mean(list(map(is_right, entries))))


def test_sugarcrepe_counts_a_tie_as_wrong_and_says_what_is_absent(tmp_path, capsys):
    pairsift.curate(lay(tmp_path / "photos", {"val/Cat.PNG": photo()}), dataset := tmp_path / "dataset")
    cases = {"swap": [("cat.png", "a cat", "a bus"), ("cat.png", "a cat", "A  cat")], "add": [("dog.jpg", "a", "b")]}
    for kind, entries in cases.items():
        rows = {
            n: dict(zip(("filename", "caption", "negative_caption"), own, strict=True)) for n, own in enumerate(entries)
        }
        lay(tmp_path / "data", {f"{kind}.json": json.dumps(rows)})
    printed = run(capsys, "eval", dataset, "--sugarcrepe", tmp_path / "data")[1]
    assert re.search(r"swap +2 +50.0", printed)
    assert "1 of 3 entries are not in the dataset" in printed
    with pytest.raises(PairsiftError, match="not one of SugarCrepe's"):
        pairsift.eval(dataset, sugarcrepe=dataset / "manifest.json")
