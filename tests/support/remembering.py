"""Hundreds of tests embed the same few images and captions. The real model computes each once in a process."""

import hashlib
from contextlib import contextmanager
from functools import wraps

import numpy as np
import pytest
import torch

from pairsift.curation.encoders import encoder

_known = {}


def _once_each(compute, kind):
    @wraps(compute)
    def remembered(inputs, *how):
        keys = [(kind, how, hashlib.sha256(np.ascontiguousarray(each)).digest()) for each in inputs]
        if new := {key: each for key, each in zip(keys, inputs, strict=True) if key not in _known}:
            _known.update(zip(new, compute(list(new.values()), *how).chunk(len(new)), strict=True))
        return torch.cat([_known[key] for key in keys])

    return remembered


@contextmanager
def remembering_vectors():
    def load_model(checkpoint, device, dtype):
        model = real(checkpoint, device, dtype)
        for name in filter(dir(model).__contains__, ("encode_images", "encode_texts", "patches")):
            kind = (name, checkpoint.record.model_dump_json(), device.torch_device, dtype)
            setattr(model, name, _once_each(getattr(model, name), kind))
        return model

    real = encoder._load_model
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoder, "_load_model", load_model)
        yield
    encoder.load_encoder.cache_clear()
