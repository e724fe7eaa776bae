"""From a model's name to its files on this machine."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pairsift.curation.encoders.hub import configure_hub, hub_files
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.manifest import ModelRecord
from pairsift.schemas.options import DEFAULT_MODEL

CONFIG_FILE = "open_clip_config.json"
WEIGHT_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_DEFAULT_MODEL_ALIASES = {"ViT-B-32/openai", "ViT-B-32-quickgelu/openai"}
_OPEN_CLIP_PREPROCESSING = {
    "mean": [0.48145466, 0.4578275, 0.40821073],
    "std": [0.26862954, 0.26130258, 0.27577711],
    "interpolation": "bicubic",
    "resize_mode": "shortest",
}


@dataclass(frozen=True)
class Checkpoint:
    record: ModelRecord
    weights: Path
    # How open_clip is asked for this model.
    open_clip_name: str
    pretrained: str | None = None


def find_checkpoint(name: str, pinned: ModelRecord | None = None) -> Checkpoint:
    """Locate a model, downloading it if need be. A dataset's `pinned` model keeps its revision and its settings."""
    configure_hub()
    name = name.removeprefix("open_clip:")
    if name in _DEFAULT_MODEL_ALIASES:
        name = DEFAULT_MODEL
    try:
        if name.startswith("hf-hub:"):
            repository, _, revision = name.removeprefix("hf-hub:").partition("@")
            name = f"hf-hub:{repository}"
            held = pinned.revision if pinned and pinned.name == name else None
            folder = hub_files(repository, revision or held, WEIGHT_FILES, CONFIG_FILE)
            return _from_folder(name, folder, revision=folder.name)
        folder = Path(name.removeprefix("local-dir:")).expanduser()
        if name.startswith("local-dir:") or folder.is_dir():
            return _from_folder(f"local-dir:{folder.resolve().name}", folder.resolve())
        return _from_architecture(name, pinned)
    except Exception as error:  # the hub's client and open_clip raise many unrelated types
        raise PairsiftError(
            f"The model {name} is not available ({first_line(error)}). Check the name and the network, "
            "or give --model a folder that holds the model."
        ) from error


def checkpoint_of(model: ModelRecord, name: str | None = None) -> Checkpoint:
    """The model that made a dataset's embeddings, found under `name` if that is given."""
    found = find_checkpoint(name or model.name, model)
    if not found.record.same_as(model):  # queries would find nonsense
        raise PairsiftError(f"The dataset was embedded with other weights ({model.name}). Name those with --model.")
    return found


def _from_folder(name: str, folder: Path, revision: str | None = None) -> Checkpoint:
    config = json.loads((folder / CONFIG_FILE).read_bytes())
    candidates = [folder / file for file in WEIGHT_FILES if (folder / file).exists()]
    candidates += [file for suffix in ("safetensors", "bin", "pth") for file in folder.glob(f"*.{suffix}")]
    if not candidates:
        raise FileNotFoundError("the folder holds no weights")
    record = _record(name, revision, candidates[0], config["model_cfg"], config.get("preprocess_cfg", {}))
    return Checkpoint(record, candidates[0], f"local-dir:{folder}")


def _from_architecture(name: str, pinned: ModelRecord | None) -> Checkpoint:
    import open_clip

    architecture, _, source = name.partition("/")
    config = open_clip.get_model_config(architecture)
    if config is None or not source:
        raise ValueError("it is not hf-hub:ORG/NAME, ARCH/TAG, ARCH/FILE or a folder")
    tag, _, revision = source.partition("@")
    if published := open_clip.get_pretrained_cfg(architecture, tag):
        name = f"{architecture}/{tag}"
        weights = _published_weights(
            published, revision or (pinned.revision if pinned and pinned.name == name else None)
        )
        # Weights that were trained with QuickGELU need it. open_clip itself only warns of a mismatch.
        config["quick_gelu"] = published.get("quick_gelu", config.get("quick_gelu", False))
        revision = next((up.name for up in weights.parents if up.parent.name == "snapshots"), "")
    else:
        weights, revision = Path(source).expanduser().absolute(), ""
        name, published = f"{architecture}/{weights.name}", _usual_preprocessing(architecture)
        if weights.with_name(CONFIG_FILE).exists():
            beside = json.loads(weights.with_name(CONFIG_FILE).read_bytes())
            config["quick_gelu"] = beside["model_cfg"].get("quick_gelu", False)
            published = beside.get("preprocess_cfg", published)
    record = _record(name, revision or None, weights, config, published)
    # A name leaves the settings to open_clip's tables, and a dataset's vectors hold only under those that made them.
    if pinned and (pinned.name, pinned.weights_sha256) == (record.name, record.weights_sha256):
        record = pinned
    return Checkpoint(record, weights, architecture, str(weights))


def _published_weights(published: dict[str, Any], revision: str | None) -> Path:
    from open_clip import pretrained

    if not published.get("hf_hub"):
        return Path(pretrained.download_pretrained(published))
    repository, file = published["hf_hub"].rsplit("/", 1)
    return Path(pretrained.download_pretrained_from_hf(repository, file or None, revision))


def _usual_preprocessing(architecture: str) -> dict[str, Any]:
    """The steps on which all of an architecture's published weights agree."""
    import open_clip

    tags = open_clip.list_pretrained_tags_by_model(architecture)
    first, *others = [open_clip.get_pretrained_cfg(architecture, tag) for tag in tags] or [{}]
    return {step: value for step, value in first.items() if all(other.get(step) == value for other in others)}


def weights_sha256(weights: Path) -> str:
    """The hub's cache names each large file by its hash, which saves reading gigabytes at every start."""
    stored = weights.resolve()
    if stored.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", stored.name):
        return stored.name
    with weights.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _record(
    name: str, revision: str | None, weights: Path, config: dict[str, Any], preprocessing: dict[str, Any]
) -> ModelRecord:
    digest = weights_sha256(weights)
    steps = {key: preprocessing.get(key, default) for key, default in _OPEN_CLIP_PREPROCESSING.items()}
    steps["size"] = config["vision_cfg"].get("image_size", 224)
    record = ModelRecord(name=name, revision=revision, weights_sha256=digest, config=config, preprocessing=steps)
    return ModelRecord.model_validate_json(record.model_dump_json())  # tuples become lists, as when stored
