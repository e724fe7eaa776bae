"""Galleries for the index benchmarks: Flickr8k's real embeddings, and any number simulated from them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import pairsift

MODEL = "ViT-B-32/openai"
_PART = 100_000


def curated(data, work, split):
    pairsift.curate(data / f"flickr8k/{split}.parquet", work / f"flickr-{split}", threshold=None)
    return work / f"flickr-{split}"


def photos(data, split):
    """Flickr8k's image files, each once."""
    paths = pq.read_table(data / f"flickr8k/{split}.parquet")["path"].unique().to_pylist()
    return [(data / "flickr8k" / path).read_bytes() for path in paths]


def under_siglip(dataset):
    pairsift.embed(dataset, output := dataset.with_name(f"{dataset.name}-siglip"), model="hf-hub:timm/ViT-B-16-SigLIP")
    return output


def flickr8k(data, work):
    """The 2,500 images; the training captions with their images' positions; and the test captions."""
    pairs = pa.concat_tables(
        pq.read_table(curated(data, work, split) / "pairs") for split in ("test", "train")
    ).to_pandas()
    images = pairs.drop_duplicates("image_id").reset_index()
    pairs["image"] = pairs.image_id.map({name: position for position, name in enumerate(images.image_id)})
    test, train = (pairs[pairs.input_file == f"{split}.parquet"] for split in ("test", "train"))
    train = train[~train.caption.isin(test.caption)]
    return np.stack(images.image_embedding).astype(np.float32), train, test.sample(2000, random_state=0)


def simulated(real, count, random):
    """Blends of three real vectors, pulled towards the mean, plus noise with the real covariance."""
    mean = real.mean(axis=0)
    weights = random.dirichlet([0.6, 0.3, 0.3], count).astype(np.float32)
    offsets = sum(weights[:, [part]] * real[random.integers(len(real), size=count)] for part in range(3)) - mean
    offsets *= 0.9 * np.linalg.norm(real - mean, axis=1).mean() / np.linalg.norm(offsets, axis=1, keepdims=True)
    values, axes = np.linalg.eigh(np.cov(real.T))
    noise = random.standard_normal(offsets.shape, np.float32) @ (axes * values.clip(0) ** 0.5).T.astype(np.float32)
    vectors = mean + offsets + 0.44 * noise
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def write_embeddings(folder, real, train, count):
    """In clip-retrieval's layout. Only training captions are in it, so tuning never sees a test caption."""
    random = np.random.default_rng(0)
    for name in ("img_emb", "text_emb", "metadata"):
        (folder / name).mkdir(parents=True)
    for part, start in enumerate(range(0, count, _PART)):
        images = real if count == len(real) else simulated(real, min(_PART, count - start), random)
        captions = np.full(len(images), "", object)
        if part == 0:
            rows = train.image.to_numpy() if count == len(real) else np.arange(len(train))
            texts = np.zeros(images.shape, np.float16)
            texts[rows], captions[rows] = np.stack(train.text_embedding), train.caption
            np.save(folder / "text_emb/text_emb_0.npy", texts)
        np.save(folder / f"img_emb/img_emb_{part}.npy", images.astype(np.float16))
        urls = [f"http://gallery.test/{start + row}" for row in range(len(images))]
        metadata = pa.table({"url": urls, "image_path": urls, "caption": captions})
        pq.write_table(metadata, folder / f"metadata/metadata_{part}.parquet")
