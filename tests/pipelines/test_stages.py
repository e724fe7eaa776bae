"""Many images through the decoders and the model's batches, where chunks, batches and shards all interleave."""

import numpy as np
import pytest
from PIL import Image

import pairsift
from pairsift import PairsiftError
from pairsift.curation.encoders.checkpoints import find_checkpoint
from pairsift.curation.encoders.encoder import Encoder
from pairsift.curation.shards.embedding import Embedder
from pairsift.curation.shards.scoring import _Embeddings
from tests.curation.test_encoders import by_open_clip
from tests.support.data import dataset_rows, encoded, outcomes, photo, pixels, small_jpeg, stored_image, write_list
from tests.support.models import local_model

IMAGES = [small_jpeg(number * 3) for number in range(299)] + [encoded(pixels(photo()).resize((1500, 1000)))]
CAPTIONS = [f"{'a cat ' * (number % 7)}number {number % 280}" for number in range(300)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return local_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def reference(model):
    return by_open_clip(f"local-dir:{model}", [pixels(data) for data in IMAGES], CAPTIONS)


@pytest.fixture
def listed(tmp_path):
    for number, data in enumerate(IMAGES):
        (tmp_path / f"{number}.jpg").write_bytes(data)
    return write_list(tmp_path / "list.csv", [(f"{number}.jpg", text) for number, text in enumerate(CAPTIONS)])


@pytest.mark.parametrize("share_dropped", [0.1, 0.9])
def test_each_row_gets_its_own_score_and_the_same_copy_whatever_is_kept(listed, model, reference, share_dropped):
    expected, out = (reference[0] * reference[1]).sum(1), listed.parent
    threshold = float(min(np.quantile(expected, share_dropped), expected[-1] - 1e-4))
    options = {"model": model, "precision": "fp16", "shard_size": 200}
    pairsift.curate(listed, out / "some", threshold=threshold, **options)
    pairsift.curate(listed, out / "all", threshold=None, **options)
    rows, all_rows = dataset_rows(out / "some"), dataset_rows(out / "all")
    assert outcomes(rows) == ["kept" if score >= threshold else "low_similarity" for score in expected]
    errors = np.abs([row["similarity"] for row in rows] - expected)
    assert errors.max() < 0.005
    assert errors[np.abs(expected - threshold) < 0.003].max() < 1e-5
    for row, twin in zip(rows, all_rows, strict=True):
        assert "reason" in row or stored_image(out / "some", row) == stored_image(out / "all", twin)


def test_a_file_that_changes_between_scoring_and_copying_stops_the_run(listed, model, monkeypatch):
    def score(self, images, real=_Embeddings.score):
        if images:
            (listed.parent / "0.jpg").write_bytes(encoded(Image.new("RGB", (50, 50))))
        return real(self, images)

    listed = write_list(listed, [("0.jpg", "a cat")])
    monkeypatch.setattr(_Embeddings, "score", score)
    with pytest.raises(PairsiftError, match="changed"):
        pairsift.curate(listed, listed.parent / "out", model=model, threshold=-1)
    monkeypatch.undo()
    assert pairsift.curate(listed, listed.parent / "out", model=model, threshold=-1).kept == 1


def test_many_images_and_captions_are_embedded_in_order_as_few_are(model, reference):
    embedder = Embedder(Encoder(find_checkpoint(model), "cpu", "fp32"), cores=2)
    loaders = [lambda data=data: data for data in IMAGES]
    np.testing.assert_allclose(embedder.images(loaders), reference[0], atol=2e-5)
    np.testing.assert_allclose(embedder.captions(CAPTIONS), reference[1], atol=2e-5)
    for many, few in [
        (embedder.patches(loaders), embedder.patches(loaders[-3:])),
        (embedder.words(CAPTIONS), embedder.words(CAPTIONS[-3:])),
    ]:
        for one, other in zip(many[-3:], few, strict=True):
            np.testing.assert_allclose(one, other, atol=1e-4)
    with pytest.raises(PairsiftError, match="A stored image cannot be used"):
        embedder.images([*loaders, lambda: b"no image"])
    embedder.close()
