"""Hubness correction, rerankers and adapters."""

import json
import tarfile

import numpy as np
import pytest
import torch
import transformers

import pairsift
from pairsift import Gallery, PairsiftError
from pairsift.curation.index import building
from pairsift.curation.index.hubness import Correction
from pairsift.curation.ranking import training
from pairsift.curation.ranking.adapters import POOLINGS, Adapter
from tests.app.test_gallery import make_dataset
from tests.support.data import CAT, COFFEE, photo, pixels, small_jpeg, stored_image, table, write_list
from tests.support.embeddings import dataset_of, synthetic

SIGLIP = "hf-hub:timm/ViT-B-16-SigLIP"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("photos"))


def test_penalties_follow_the_definitions_and_skip_an_items_own_pair():
    images, texts = synthetic(600, seed=0)
    ids, scores = [str(n) for n in range(600)], images.astype(np.float32) @ texts.astype(np.float32).T
    others = scores[~np.eye(600, dtype=bool)].reshape(600, 599)
    expected = {"nnn": 0.75 * np.sort(others)[:, -128:].mean(1), "qb-norm": np.log(np.exp(20 * others).mean(1)) / 20}
    for method, penalties in expected.items():
        correction = Correction(method, texts.astype(np.float32), np.array(ids))
        np.testing.assert_allclose(correction.penalties(images, ids), penalties, atol=1e-5)


def test_correction_helps_in_eval_and_a_bank_never_holds_the_queries(tmp_path):
    test = dataset_of(tmp_path / "test", *synthetic(500, seed=0))
    names = [f"other {n}" for n in range(2000)]
    bank = dataset_of(tmp_path / "bank", *synthetic(2000, seed=1), url=names, caption=names)
    plain = pairsift.eval(test)["rsum"]
    assert all(pairsift.eval(test, hubness=method, bank=bank)["rsum"] > plain for method in ("nnn", "qb-norm"))
    for options, message in [({}, "needs --bank"), ({"bank": test}, "only the queries")]:
        with pytest.raises(PairsiftError, match=message):
            pairsift.eval(test, hubness="nnn", **options)


def test_correction_works_through_the_approximate_index(tmp_path, monkeypatch):
    monkeypatch.setattr(building, "EXACT_UP_TO", 1000)
    dataset, queries = dataset_of(tmp_path, *synthetic(4000, seed=0)), synthetic(200, seed=1)[1]

    def found(**options):
        return [{hit["uid"] for hit in hits} for hits in Gallery(dataset, **options).search_vectors(queries)]

    def overlap(one, other):
        return np.mean([len(a & b) / 10 for a, b in zip(one, other, strict=True)])

    exact = found(hubness="nnn")
    assert pairsift.index(dataset, hubness="nnn", only="images")["images"].kind == "ivf-pq"
    monkeypatch.setattr(Correction, "penalties", None)
    assert overlap(found(hubness="nnn"), exact) >= 0.94 > overlap(found(), exact)


def test_embed_keeps_the_ids_and_reranking_agrees_with_the_other_model(photos, tmp_path):
    assert pairsift.embed(photos, tmp_path / "siglip", model=SIGLIP).kept == 7
    before, after = table(photos, "pairs"), table(tmp_path / "siglip", "pairs")
    assert [(row["uid"], row["key"]) for row in before] == [(row["uid"], row["key"]) for row in after]
    assert len(after[0]["image_embedding"]) == 768
    assert pairsift.check(tmp_path / "siglip").ok
    with tarfile.open(tmp_path / "siglip" / after[0]["image_tar"]) as tar:
        assert json.load(tar.extractfile(f"{after[0]['key']}.json"))["similarity"] == after[0]["similarity"]
    reranked, direct = (
        Gallery(photos, rerank="siglip").search("a cat", 2),
        Gallery(tmp_path / "siglip").search("a cat", 2),
    )
    assert [hit["score"] for hit in reranked] == pytest.approx([hit["score"] for hit in direct], abs=0.005)
    blended, plain = (Gallery(photos, **how).search("a cat")[0] for how in ({"rerank": "siglip", "blend": 0.25}, {}))
    assert blended["score"] == pytest.approx(0.25 * reranked[0]["score"] + 0.75 * plain["score"], abs=0.002)
    assert pairsift.eval(photos, rerank="siglip", blend=1e-6)["t2i"] == pairsift.eval(photos)["t2i"]
    assert Gallery(photos, rerank="siglip").search(photo("coffee.png"), among="captions")[0]["caption"] == COFFEE
    assert pairsift.eval(photos, rerank="siglip")["t2i"] == pairsift.eval(tmp_path / "siglip")["t2i"]
    assert pairsift.eval(photos, prompt="a photo of")["t2i"]["r@5"] > 80


def test_the_match_head_gives_what_transformers_own_forward_pass_gives(photos, tmp_path):
    """The model is small and its weights are random, so this says nothing of BLIP's accuracy."""
    small = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "initializer_range": 0.5,
    }
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *dict.fromkeys(f"{CAT} {COFFEE}".split())]
    torch.manual_seed(0)
    config = transformers.BlipConfig(
        text_config=small | {"vocab_size": len(words)}, vision_config=small | {"image_size": 64}, initializer_range=0.5
    )
    model = transformers.BlipForImageTextRetrieval(config).eval()
    processor = transformers.BlipProcessor(
        transformers.BlipImageProcessor(size={"height": 64, "width": 64}),
        transformers.BertTokenizer({word: number for number, word in enumerate(words)}),
    )
    for part in (model, processor):
        part.save_pretrained(tmp_path)

    def forward(image, text):
        logits = model(**processor(images=image, text=text, return_tensors="pt")).itm_score[0]
        return (logits[1] - logits[0]).item()

    gallery, rows = Gallery(photos, rerank=f"blip:{tmp_path}"), {row["uid"]: row for row in table(photos, "pairs")}
    hits = gallery.search(CAT)
    expected = [forward(pixels(stored_image(photos, rows[hit["uid"]])), CAT) for hit in hits]
    assert [hit["score"] for hit in hits] == pytest.approx(expected, abs=1e-3)
    assert np.ptp(expected) > 0.01
    hits = gallery.search(photo(), among="captions")
    assert [hit["score"] for hit in hits] == pytest.approx(
        [forward(pixels(photo()), hit["caption"]) for hit in hits], abs=1e-3
    )


@pytest.mark.parametrize("pooling", POOLINGS)
def test_pooling_ignores_padding_and_scores_pairs_as_it_does_a_matrix(pooling):
    torch.manual_seed(0)
    adapter, images, captions = Adapter(512, pooling), torch.randn(3, 8, 512), torch.randn(3, 5, 512)
    adapter.gate.data += 1
    padded = torch.cat([captions, torch.zeros(3, 4, 512)], dim=1)
    torch.testing.assert_close(
        adapter(images[:, None], padded[None]).diagonal(), adapter(images, captions), atol=1e-4, rtol=0
    )


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """Captions share a nuisance that images have too, which heads can learn to ignore."""
    folder, random = tmp_path_factory.mktemp("skewed"), np.random.default_rng(0)
    nuisance = random.standard_normal((4, 512)) * 0.015
    parts = [[side + random.standard_normal((1500, 4)) @ nuisance for side in synthetic(1500, seed)] for seed in (0, 1)]
    return [dataset_of(folder / str(number), *part) for number, part in enumerate(parts)]


@pytest.mark.parametrize("loss", training.LOSSES)
def test_heads_that_help_are_saved_and_help_unseen_pairs(skewed, tmp_path, loss):
    record = pairsift.adapt(skewed[0], tmp_path / "adapter", loss=loss)
    assert record.after > record.before
    assert pairsift.eval(skewed[1], rerank=tmp_path / "adapter")["rsum"] > pairsift.eval(skewed[1])["rsum"]


def test_an_adapter_that_does_not_help_is_refused(tmp_path):
    noise = np.random.default_rng(0).standard_normal((2, 300, 512))
    with pytest.raises(PairsiftError, match="does not clearly help"):
        pairsift.adapt(dataset_of(tmp_path, *noise), tmp_path / "adapter")
    assert not (tmp_path / "adapter").exists()


def test_a_token_reranker_learns_what_the_embeddings_miss(tmp_path):
    """Made-up names for colours mean nothing to CLIP's embedding, but the word and the patches tell them apart."""
    names = {"anna": "red", "boris": "green", "carla": "blue", "dmitri": "yellow", "elena": "white", "felix": "black"}
    rows = []
    for number, (name, colour) in enumerate(list(names.items()) * 25):
        image = pixels(small_jpeg(number))
        image.paste(colour, (0, 0, 110, 85))
        image.save(tmp_path / f"{number}.jpg")
        rows.append((f"{number}.jpg", f"{name} {number}"))
    pairsift.curate(write_list(tmp_path / "list.csv", rows, ("path", "caption")), tmp_path / "dataset", threshold=None)
    record = pairsift.adapt(tmp_path / "dataset", tmp_path / "adapter", pooling="mean-max", epochs=30)
    hits = pairsift.search(tmp_path / "dataset", "carla 7", rerank=tmp_path / "adapter", depth=150)
    assert record.after > record.before
    assert [int(hit["url"][:-4]) % 6 for hit in hits].count(2) >= 8
