"""Synthetic embeddings in clip-retrieval's layout, shaped like CLIP's: captions lie away from their images."""

import json
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import pairsift
from pairsift.pipelines import import_embeddings as embeddings

MODEL = "ViT-B-32/openai"
_SPACE = np.random.default_rng(0)
_AXES = _SPACE.standard_normal((96, 512)) * (np.arange(1, 97) ** -0.5)[:, None] / 512**0.5
_IMAGE_CENTRE, _TEXT_CENTRE = _SPACE.standard_normal((2, 512)) * 2 / 512**0.5


def synthetic(count, seed):
    random = np.random.default_rng(seed)
    meaning = random.standard_normal((count, 96))
    images = _IMAGE_CENTRE + meaning @ _AXES + random.standard_normal((count, 512)) * 0.02
    texts = _TEXT_CENTRE + (meaning + random.standard_normal((count, 96))) @ _AXES
    return [(part / np.linalg.norm(part, axis=1, keepdims=True)).astype(np.float16) for part in (images, texts)]


def write_part(folder, number, /, images, texts=None, **columns):
    for name in ("img_emb", "text_emb", "metadata"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    np.save(folder / f"img_emb/img_emb_{number}.npy", images)
    if texts is not None:
        np.save(folder / f"text_emb/text_emb_{number}.npy", texts)
    rows = range(len(images))
    metadata = {
        "url": [f"http://a.test/{number}/{row}" for row in rows],
        "caption": [f"caption {number}/{row}" for row in rows],
    }
    pq.write_table(pa.table(metadata | columns), folder / f"metadata/metadata_{number}.parquet")
    return folder


def import_synthetic(folder, output, **options):
    with mock.patch.object(embeddings, "_check_model"):  # no model made these
        return pairsift.import_embeddings(folder, output, **{"model": MODEL, "shard_size": 3000} | options)


def dataset_of(folder, images, texts, **columns):
    import_synthetic(write_part(folder / "given", 0, images, texts, **columns), folder / "dataset")
    return folder / "dataset"


def coco_like(folder, labels, dimensions=512):
    """COCO's test ids, with seeded synthetic vectors. Also returns the vectors by id, as they were stored."""
    images_of = json.loads((labels / "original_caption_to_image.json").read_text())
    captions = np.load(labels / "coco_test_ids.npy")
    image_ids, owners = np.unique([images_of[str(caption)][0] for caption in captions], return_inverse=True)
    random = np.random.default_rng(0)
    images = random.standard_normal((len(image_ids), dimensions), np.float32)[owners]
    texts = images + 6 * random.standard_normal(images.shape, np.float32)
    dataset = dataset_of(folder, images, texts, image_id=image_ids[owners], caption_id=captions)
    stored = pq.read_table(dataset / "pairs")
    vectors = [stored[f"{side}_embedding"].combine_chunks().flatten().to_numpy() for side in ("image", "text")]
    images, texts = (side.reshape(-1, dimensions).astype(np.float32) for side in vectors)
    return dataset, (image_ids, images[np.unique(owners, return_index=True)[1]]), (captions, texts)


def import_short(folder, output, **options):
    """As if the model gave vectors of 32 numbers, which keeps a fixture small."""
    checkpoint = embeddings.find_checkpoint(MODEL)
    record = checkpoint.record.model_copy(update={"config": checkpoint.record.config | {"embed_dim": 32}})
    with mock.patch.object(embeddings, "find_checkpoint", lambda _: SimpleNamespace(record=record)):
        return import_synthetic(folder, output, shard_size=300, **options)
