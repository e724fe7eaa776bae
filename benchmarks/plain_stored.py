"""What a user would write in place of `embed` or `score`: a model and a DataLoader over a dataset's stored images.

Run as a module with a kind of model, its name, the dataset and a .npy file for the results.
"""

import io
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from PIL import Image

from pairsift.curation.encoders.layers import cpu_runs_bf16

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Emulated bf16 is several times slower than float32, which would flatter us.
HAS_HALF = DEVICE == "cuda" or cpu_runs_bf16()


def data_loader(rows, load):
    """A process for each core. They are forked, as `load` may be a closure."""
    on_gpu, cores = DEVICE == "cuda", len(os.sched_getaffinity(0))
    return torch.utils.data.DataLoader(
        rows,
        128 if on_gpu else 32,
        num_workers=cores,
        collate_fn=load,
        pin_memory=on_gpu,
        multiprocessing_context="fork",
    )


def clip(name):
    import open_clip

    model, transform = open_clip.create_model_from_pretrained(name, device=DEVICE)
    model, tokenizer = model.eval(), open_clip.get_tokenizer(name)
    return (
        lambda images, captions: (torch.stack(list(map(transform, images))), tokenizer(captions)),
        lambda images, ids: (model.encode_image(images, True) * model.encode_text(ids, True)).float().sum(1),
    )


def timm(name):
    import timm

    model = timm.create_model(f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model.to(DEVICE).eval()))
    return (
        lambda images, _: [torch.stack(list(map(transform, images)))],
        lambda images: model(images).float().softmax(1).amax(1),
    )


def transformers(name):
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    processor, model = AutoImageProcessor.from_pretrained(name), AutoModelForImageClassification.from_pretrained(name)
    model.to(DEVICE).eval()
    return (
        lambda images, _: [processor(images, return_tensors="pt")["pixel_values"]],
        lambda images: model(images).logits.float().softmax(1).amax(1),
    )


def _batch(prepare, rows):
    images = []
    for tar, row in rows:
        with tar.open("rb") as file:
            file.seek(row["image_offset"])
            images.append(Image.open(io.BytesIO(file.read(row["image_length"]))))
    return prepare(images, [row["caption"] for _, row in rows])


@torch.inference_mode()
def scores(kind, name, dataset):
    """In half precision where there is any, except for a classifier on a CPU, where pairsift too keeps to float32."""
    prepare, score = {each.__name__: each for each in (clip, timm, transformers)}[kind](name)
    rows = [
        (dataset / f"images/{path.stem}.tar", row)
        for path in sorted(dataset.glob("pairs/*.parquet"))
        for row in pq.read_table(path, columns=["image_offset", "image_length", "caption"]).to_pylist()
    ]
    with torch.autocast(DEVICE, enabled=DEVICE == "cuda" or (kind == "clip" and HAS_HALF)):
        loader = data_loader(rows, partial(_batch, prepare))
        parts = [score(*(part.to(DEVICE, non_blocking=True) for part in batch)) for batch in loader]
    return torch.cat(parts).cpu().numpy()


if __name__ == "__main__":
    np.save(sys.argv[4], scores(sys.argv[1], sys.argv[2], Path(sys.argv[3])))
