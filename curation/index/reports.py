"""The records of a dataset's indices: index/NAME.json, where a name is a modality and any hubness method."""

import re
from pathlib import Path

from pydantic import ValidationError

from pairsift.curation.io.files import read_record
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.index import HUBNESS_METHODS, MODALITIES, IndexReport, Modality, ShardPin

# A build's folder is named after its index.
BUILD_NAME = re.compile(r"((?:images|captions)[a-z-]*)-[0-9a-f]{32}")


def index_name(modality: Modality, hubness: str | None) -> str:
    return f"{modality}-{hubness}" if hubness else modality


def report_paths(root: Path) -> list[Path]:
    names = (index_name(modality, method) for modality in MODALITIES for method in (None, *HUBNESS_METHODS))
    return [path for name in names if (path := root / "index" / f"{name}.json").exists()]


def build_folders(root: Path) -> list[Path]:
    """Those that no report names too."""
    index = root / "index"
    return sorted(path for path in index.iterdir() if BUILD_NAME.fullmatch(path.name)) if index.exists() else []


def read_report(dataset: Snapshot, name: str) -> IndexReport | None:
    path = dataset.root / "index" / f"{name}.json"
    try:
        report = IndexReport.model_validate_json(read_record(path))
    except FileNotFoundError:
        return None
    except ValidationError:
        raise PairsiftError(f"{path} is damaged. Run `pairsift index --rebuild`.") from None
    return report if report.weights_sha256 == dataset.model.weights_sha256 else None


def valid_pins(dataset: Snapshot, report: IndexReport) -> list[ShardPin]:
    """The leading shards that are still as they were indexed. Which items are repeats depends on those before."""
    pins = []
    for pin, current in zip(report.shards, dataset.shards.items(), strict=False):
        if (pin.shard, pin.pairs_sha256) != current:
            break
        pins.append(pin)
    return pins
