"""An image classifier for timm or transformers. Only its settings and its safetensors weights are read."""

import json
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from pairsift.curation.encoders.checkpoints import hub_files, weights_sha256
from pairsift.curation.encoders.devices import Gpu, gpu_count, open_device
from pairsift.curation.io.tables import distinct_names
from pairsift.curation.store.stored_images import decode_stored
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.signals import IMAGE, Signal

NSFW_MODEL, NSFW_LABEL = "Marqo/nsfw-image-detection-384", "nsfw"
# With more labels than this, only the likeliest is stored.
_MOST_COLUMNS = 20
_WEIGHTS = "model.safetensors"
_CPU_BATCH, _GPU_BATCH = 8, 128


class Classifier(Signal):
    reads = (IMAGE,)

    def __init__(self, name: str, model: str, label: str | None, device: str) -> None:
        self._model_name, self.device, folder = model, device, _files_of(model)
        self._revision = folder.name
        self._labels = _labels_of(config := json.loads((folder / "config.json").read_bytes()))
        self._is_multi_label = config.get("problem_type") == "multi_label_classification"
        self._chosen = None if label is None else _position_of(label, self._labels, model)
        if self._chosen is not None:
            self.writes = pa.schema({name: pa.float32()})
        elif len(self._labels) <= _MOST_COLUMNS:
            names = distinct_names(re.sub(r"\W+", "_", f"{name}_{each}".lower()) for each in self._labels)
            self.writes = pa.schema(dict.fromkeys(names, pa.float32()))
        else:
            self.writes = pa.schema({name: pa.string(), f"{name}_probability": pa.float32()})
        self.fingerprint = (
            f"classifier {weights_sha256(folder / _WEIGHTS)} {self._chosen}" + " each" * self._is_multi_label
        )

    def setup(self, cores: int, number: int) -> None:
        folder, gpus = _files_of(self._model_name, self._revision), gpu_count(self.device or "auto")
        self._device = open_device(f"cuda:{number % gpus}" if gpus > 1 else self.device or "auto")
        try:
            self._prepare, self._logits = _load(folder, self._device.torch_device)
        except Exception as error:  # timm and transformers raise many unrelated types
            raise PairsiftError(
                f"The classifier {self._model_name} does not load ({first_line(error)}). "
                "If it is for transformers, install pairsift's `transformers` extra."
            ) from error
        self._threads = ThreadPoolExecutor(cores)

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        files, parts = batch[IMAGE].dictionary_encode(), []
        size = _GPU_BATCH if isinstance(self._device, Gpu) else _CPU_BATCH
        for start in range(0, len(files.dictionary), size):
            images = map(decode_stored, files.dictionary[start : start + size].to_pylist())
            parts.append(self._device.run(partial(self._probabilities, list(self._threads.map(self._prepare, images)))))
        probabilities = torch.cat(parts).numpy()[files.indices.to_numpy()]
        if self._chosen is not None:
            columns = [probabilities[:, self._chosen]]
        elif len(self._labels) <= _MOST_COLUMNS:
            columns = list(probabilities.T)
        else:
            columns = [[self._labels[best] for best in probabilities.argmax(axis=1)], probabilities.max(axis=1)]
        return pa.record_batch(columns, schema=self.writes)

    def close(self) -> None:
        self._threads.shutdown()

    def _probabilities(self, pixels: list[Tensor]) -> Tensor:
        logits = self._logits(torch.stack(pixels).to(self._device.torch_device)).float()
        return logits.sigmoid() if logits.shape[1] == 1 or self._is_multi_label else logits.softmax(dim=1)


def _files_of(model: str, revision: str | None = None) -> Path:
    if not (folder := Path(model).expanduser()).is_dir():
        try:
            folder = hub_files(model.removeprefix("hf-hub:"), revision, [_WEIGHTS], "config.json")
        except Exception as error:  # the hub's client raises many unrelated types
            raise PairsiftError(
                f"The classifier {model} is not available ({first_line(error)}). Check the name and the network, "
                "or give --classifier a folder that holds it."
            ) from error
    if not all((folder / name).is_file() for name in (_WEIGHTS, "config.json")):
        raise PairsiftError(
            f"{model} needs a config.json and a {_WEIGHTS}. Other weights could run code, and are not read."
        )
    return folder


def _labels_of(config: dict[str, Any]) -> list[str]:
    if "architecture" not in config:
        return [
            label for _, label in sorted((int(number), label) for number, label in config.get("id2label", {}).items())
        ] or ["0", "1"]
    from timm.data import ImageNetInfo, infer_imagenet_subset

    if names := config.get("label_names"):
        return list(names)
    subset = infer_imagenet_subset(config)
    return ImageNetInfo(subset).label_descriptions() if subset else list(map(str, range(config["num_classes"])))


def _position_of(label: str, labels: list[str], model: str) -> int:
    """ImageNet's labels are lists of synonyms, such as "tabby, tabby cat"."""
    for position, each in enumerate(labels):
        if label.lower() in (each.lower(), *each.lower().split(", ")):
            return position
    raise PairsiftError(f"{model} has no label {label!r}. Some of its labels are: {'; '.join(labels[:_MOST_COLUMNS])}.")


def _load(folder: Path, device: torch.device) -> tuple[Callable[[Any], Tensor], Callable[[Tensor], Tensor]]:
    """What makes a tensor of an image, and what makes logits of a batch of those."""
    if "architecture" in json.loads((folder / "config.json").read_bytes()):
        import timm

        network = timm.create_model(f"local-dir:{folder}", pretrained=True).to(device).eval()
        return timm.data.create_transform(**timm.data.resolve_model_data_config(network)), network
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    model, loading = AutoModelForImageClassification.from_pretrained(
        folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
    )
    if loading["missing_keys"]:  # they would be left random
        raise ValueError(f"its weights lack {min(loading['missing_keys'])}")
    model = model.to(device).eval()
    return lambda image: processor(image, return_tensors="pt")["pixel_values"][0], lambda pixels: model(pixels).logits
