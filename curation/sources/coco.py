"""COCO's caption annotations and Karpathy's split files, with their ids."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import ijson
import pyarrow as pa

from pairsift.curation.io.files import is_file, location
from pairsift.curation.sources.columns import PROBLEM
from pairsift.curation.sources.json_lists import json_items, record_tables
from pairsift.curation.sources.lists import ListSource, find_start
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import InputOptions


def is_caption_json(path: Path) -> bool:
    try:
        first = next(json_items(path, "images.item"), None)
    except ijson.JSONError:  # such as at a NaN, which the reader of other objects takes
        return False
    return isinstance(first, dict) and (
        "sentences" in first or ("id" in first and bool(_file_of(first) != "." or "coco_url" in first))
    )


def open_caption_json(path: Path, name: str, options: InputOptions, has_images_beside: bool) -> ListSource:
    first, root = next(json_items(path, "images.item")), None
    if not has_images_beside:
        root = _folder_holding(_file_of(first), path, location(options.root) if options.root else None)
        if root is None and (options.root or "coco_url" not in first):
            raise PairsiftError(f"Cannot find {_file_of(first)}, which {path} lists. Name its folder with --root.")
    read, local = _karpathy_records if "sentences" in first else _coco_records, has_images_beside or root is not None
    columns = {"root": root and str(root), "url_col": "path" if local else "url", "caption_col": "caption"}
    return ListSource(path, name, partial(_tables, read, path, local), options.model_copy(update=columns), True)


def _tables(read: Callable[[Path, bool], Iterator[dict[str, Any]]], path: Path, local: bool) -> Iterator[pa.Table]:
    return record_tables(read(path, local))


def _file_of(image: dict[str, Any]) -> str:
    return str(Path(image.get("filepath") or "", image.get("filename") or image.get("file_name") or ""))


def _folder_holding(file: str, path: Path, root: Path | None) -> Path | None:
    base = root or path.parent
    candidates = [base, *sorted(child for child in base.iterdir() if child.is_dir())]
    # COCO unpacks to annotations/captions_val2017.json beside val2017/.
    if not root and (split := re.search(r"(train|val|test)\d{4}", path.name)):
        above = base.resolve().parent
        candidates += [above / split[0], above / "images" / split[0]]
    return find_start([file], ([folder] for folder in candidates), lambda folder, own: is_file(folder / own), path)


def _coco_records(path: Path, local: bool) -> Iterator[dict[str, Any]]:
    images = {
        image.get("id"): {"path": _file_of(image)} if local else {"url": image.get("coco_url")}
        for image in json_items(path, "images.item")
    }
    for note in json_items(path, "annotations.item"):
        image = images.get(note.get("image_id"), {PROBLEM: "the annotation's image is not listed"})
        yield {"image_id": note.get("image_id"), "caption_id": note.get("id"), **image} | {
            key: note[key] for key in ("caption",) if key in note
        }


def _karpathy_records(path: Path, local: bool) -> Iterator[dict[str, Any]]:
    for image in json_items(path, "images.item"):
        for sentence in image.get("sentences") or [{}]:
            yield {
                "image_id": image.get("cocoid", image.get("imgid")),
                "caption_id": sentence.get("sentid"),
                "path": _file_of(image),
                "caption": sentence.get("raw"),
                "split": image.get("split"),
            }
