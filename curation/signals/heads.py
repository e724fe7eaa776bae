"""A small network on the stored image embedding: from a file, or a probe that was just learnt."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import checksum, local_copy
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.signals import Signal

Layer = tuple[NDArray[np.float32], NDArray[np.float32]]


class Head(Signal):
    reads = ("image_embedding",)

    def __init__(
        self, name: str, layers: list[Layer], activation: str, fingerprint: str, as_probability: bool = False
    ) -> None:
        self._layers, self._activation, self._as_probability = layers, activation, as_probability
        outputs = len(layers[-1][1])
        self.writes = pa.schema({name if outputs == 1 else f"{name}_{n}": pa.float32() for n in range(outputs)})
        self.fingerprint = fingerprint

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        from scipy.special import expit, ndtr

        values = self.vectors(batch["image_embedding"])
        for number, (weight, bias) in enumerate(self._layers):
            if number and self._activation != "none":
                values = values * (values > 0 if self._activation == "relu" else ndtr(values))
            values = values @ weight.T + bias
        return pa.record_batch(list((expit(values) if self._as_probability else values).T), schema=self.writes)


def load_head(name: str, path: Path, activation: str | None, dimensions: int) -> Head:
    """The file holds a PyTorch state dict of linear layers."""
    with reading(path), local_copy(path) as file:
        arrays, digest = _arrays_in(file), checksum(file)
    layers = []
    # safetensors sorts its names, in which layer 10 would come before layer 2.
    names = [key for key in arrays if key.endswith("weight")]
    for key in sorted(names, key=_natural) if path.suffix == ".safetensors" else names:
        weight = np.atleast_2d(arrays.pop(key)).astype(np.float32)
        layers.append(
            (weight, arrays.pop(key.removesuffix("weight") + "bias", np.zeros(len(weight))).astype(np.float32).ravel())
        )
    inputs = [dimensions, *(len(weight) for weight, _ in layers)]
    if (
        arrays
        or not layers
        or any(weight.shape != (len(bias), size) for (weight, bias), size in zip(layers, inputs, strict=False))
    ):
        shapes = ", ".join(str(weight.shape) for weight, _ in layers) or "no weights"
        raise PairsiftError(
            f"{path} is not linear layers on {dimensions} numbers: it has "
            f"{shapes}{f' and {min(arrays)}' if arrays else ''}. Check that it is for this dataset's model."
        )
    if len(layers) > 1 and activation is None:
        raise PairsiftError(
            f"{path} has {len(layers)} layers, and does not say what is between them. Give --activation."
        )
    return Head(name, layers, activation or "none", f"head {digest} {activation if len(layers) > 1 else ''}")


def _arrays_in(path: Path) -> dict[str, NDArray[Any]]:
    """None of these readers runs code from the file."""
    try:
        if path.suffix == ".npz":
            return dict(np.load(path, allow_pickle=False))
        import torch
        from safetensors.torch import load_file

        tensors: Any = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        return {name: tensor.detach().float().numpy() for name, tensor in tensors.get("state_dict", tensors).items()}
    except FileNotFoundError:
        raise
    except Exception:  # the three readers raise many unrelated types
        raise PairsiftError(
            f"{path} is not a file of plain weights. Save the head's state_dict() as .safetensors."
        ) from None


def _natural(name: str) -> list[str]:
    return [part.zfill(9) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
