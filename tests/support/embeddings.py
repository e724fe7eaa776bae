"""Synthetic embeddings in clip-retrieval's layout, shaped like CLIP's: captions lie away from their images."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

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
