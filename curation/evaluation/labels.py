"""Which images and captions are right for each other, from ECCV Caption's files or a table of pairs."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from pairsift.curation.io.errors import reading
from pairsift.curation.io.parquet import read_parquet, read_table
from pairsift.curation.io.tables import as_text
from pairsift.curation.sources.columns import plain_name
from pairsift.curation.sources.sheets import find_records, read_lines
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.index import MODALITIES, OTHER, Modality

# For the modality of the query: each query's id, and the ids of its positives.
Labels = dict[Modality, dict[str, list[str]]]
FILE_ENDING: dict[Modality, str] = {"captions": "_caption_to_image.json", "images": "_image_to_caption.json"}
ID_MAP, COCO_TEST_IDS = "ids.json", "coco_test_ids.npy"
# The uids of the pairs among which the labels were collected, if not all.
SLICE_FILE = "slice.parquet"
# The id of a query that is no caption of the dataset is this, and then its text.
OWN_QUERY = "query: "
_LABEL_FILE = TypeAdapter(dict[str, list[int | str]])
_ID_MAP = TypeAdapter(dict[Modality, dict[str, str]])
_PAIR = ("image_id", "caption_id")


class LabelFiles(NamedTuple):
    sets: dict[str, Labels]
    # Pairs to add to the dataset's own.
    further: list[tuple[str, str]]
    # COCO's test captions, in the order that makes the folds.
    test_captions: list[str] | None
    slice: pa.Table | None = None


def labels_of(pairs: Iterable[tuple[str, str]]) -> Labels:
    labels: Labels = {"images": {}, "captions": {}}
    for image, caption in dict.fromkeys(pairs):
        labels["images"].setdefault(image, []).append(caption)
        labels["captions"].setdefault(caption, []).append(image)
    return labels


def read_labels(path: Path) -> LabelFiles:
    if path.is_file():
        return LabelFiles({}, _pairs_in_table(path), None)
    endings = tuple(FILE_ENDING.values())
    names = [file.name for file in path.iterdir() if file.name.endswith(endings)] if path.is_dir() else []
    if not names:
        raise PairsiftError(
            f"{path} has no file named like eccv{endings[0]}. Name a folder that has, or a table of pairs."
        )
    ids = _parsed(path / ID_MAP, _ID_MAP) if (path / ID_MAP).exists() else {}
    sets: dict[str, Labels] = {}
    for prefix in sorted({name[: -len(endings[0])] for name in names}):
        for kind in MODALITIES:
            own, others = ids.get(kind, {}), ids.get(OTHER[kind], {})
            sets.setdefault(prefix, {})[kind] = {
                own.get(query, query): list(dict.fromkeys(others.get(str(item), str(item)) for item in items))
                for query, items in _parsed(path / f"{prefix}{FILE_ENDING[kind]}", _LABEL_FILE).items()
                if items
            }
    with reading(path / SLICE_FILE):
        uids = read_table(path / SLICE_FILE, ["uid"]) if (path / SLICE_FILE).exists() else None
    return LabelFiles(sets, [], _test_captions(path / COCO_TEST_IDS), uids)


def positive_pairs(path: Path | None) -> pa.Table:
    """Every pair that any label in `path` calls right."""
    files = read_labels(path) if path else LabelFiles({}, [], None)
    pairs = set(files.further)
    for labels in files.sets.values():
        pairs.update((image, caption) for image, captions in labels["images"].items() for caption in captions)
        pairs.update((image, caption) for caption, images in labels["captions"].items() for image in images)
    return pa.table({name: pa.array([pair[n] for pair in sorted(pairs)], pa.string()) for n, name in enumerate(_PAIR)})


def _parsed(path: Path, shape: TypeAdapter[Any]) -> Any:
    try:
        with reading(path):
            return shape.validate_json(path.read_text("utf-8-sig"))
    except ValidationError as error:
        raise PairsiftError(f"{path} does not map ids to ids ({error.errors()[0]['msg']}). Check the file.") from None


def _test_captions(path: Path) -> list[str] | None:
    if not path.exists():
        return None
    try:
        with path.open("rb") as file:
            return [str(number) for number in np.load(file).tolist()]
    except ValueError, EOFError, TypeError:
        raise PairsiftError(f"{path} is not an array of ids. Restore it.") from None


def _id(cell: str | None) -> str:
    """pandas saves a column of integers that once held a blank as 12.0."""
    return re.sub(r"^(\d+)\.0$", r"\1", cell or "")


def _pairs_in_table(path: Path) -> list[tuple[str, str]]:
    if path.suffix.lower() == ".parquet":
        with reading(path):
            tables = (
                pa.table({plain_name(name): as_text(t[name]) for name in t.column_names}) for t in read_parquet(path)
            )
            records = [record for table in tables for record in table.to_pylist()]
    else:
        records = find_records(read_lines(path), _PAIR, path) or []
    pairs = [(_id(record.get("imageid")), _id(record.get("captionid"))) for record in records]
    if not pairs or not all(map(all, pairs)):
        raise PairsiftError(f"{path} needs an image_id and a caption_id in every row, under those headers.")
    return pairs
