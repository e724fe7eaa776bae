"""The signal of an image classifier: its labels' probabilities."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from pairsift.curation.encoders.batching import BatchFunction
from pairsift.curation.encoders.checkpoints import weights_sha256
from pairsift.curation.encoders.devices import worker_device
from pairsift.curation.encoders.hub import hub_files
from pairsift.curation.images.resizing import Resize
from pairsift.curation.io.tables import distinct_names
from pairsift.curation.shards.feeding import Feeder
from pairsift.curation.signals.classifier_models import ClassifierModel
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.signals import IMAGE, Signal

NSFW_MODEL, NSFW_LABEL = "Marqo/nsfw-image-detection-384", "nsfw"
# With more labels than this, only the likeliest is stored.
_MOST_COLUMNS = 20
_WEIGHTS = "model.safetensors"


class Classifier(Signal):
    reads = (IMAGE,)

    def __init__(self, name: str, model: str, label: str | None, device: str, precision: str) -> None:
        self._model_name, self.device, folder = model, device, _files_of(model)
        self._revision, self._precision = folder.name, precision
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
        folder, device = _files_of(self._model_name, self._revision), worker_device(self.device or "auto", number)
        self._model = ClassifierModel(self._model_name, folder, device, self._precision)
        self._feeder = Feeder(self._model, cores)

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        files = batch[IMAGE].dictionary_encode()
        logits = self._logits(files.dictionary.to_pylist())
        each = logits.sigmoid() if logits.shape[1] == 1 or self._is_multi_label else logits.softmax(dim=1)
        probabilities = each.numpy()[files.indices.to_numpy()]
        if self._chosen is not None:
            columns = [probabilities[:, self._chosen]]
        elif len(self._labels) <= _MOST_COLUMNS:
            columns = list(probabilities.T)
        else:
            columns = [[self._labels[best] for best in probabilities.argmax(axis=1)], probabilities.max(axis=1)]
        return pa.record_batch(columns, schema=self.writes)

    def close(self) -> None:
        self._feeder.close()

    def _logits(self, files: list[bytes]) -> torch.Tensor:
        model, images = self._model, [partial(bytes, data) for data in files]
        work = BatchFunction(model.logits, model.image_batch)
        if isinstance(model.prepare, Resize):
            return torch.stack(self._feeder.images(work, partial(model.prepare, exact=model.is_exact), images))
        return torch.stack(self._feeder.images_in_threads(work, model.prepare, images))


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
