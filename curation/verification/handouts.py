"""What annotators are given, for each tool. It holds random ids, images and captions, and nothing else."""

import csv
import hashlib
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Final

import numpy as np
import pyarrow as pa
from jinja2 import Environment, FileSystemLoader

from pairsift.curation.io.files import atomic_write_text, make_folder
from pairsift.curation.sources.dialect import is_url
from pairsift.curation.sources.sheets import as_cell
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.schemas.verification import QUESTION, SCALE, TASK_SIZE
from pairsift.schemas.verification_rows import TaskItem

SHEET = "answers.csv"
MOST_CAPTION_CHARACTERS = 1000
_LABEL_STUDIO_BYTES, _MTURK_CAPTION_BYTES = 40_000_000, 2000
_UNHOSTED = "https://your-host.invalid/"
_UNSAFE = re.compile(r"[^A-Za-z0-9 .,:/!?()_%]")


def add_content(items: list[TaskItem], dataset: Snapshot, salt: str, public: Path) -> None:
    """Give each item its caption and image, and copy the images under names that tell nothing."""
    with open_views(dataset) as connection:
        connection.register(
            "items",
            pa.table(
                {"image_id": [item["image_id"] for item in items], "caption_id": [item["caption_id"] for item in items]}
            ),
        )
        query = "SELECT caption_id, min(caption) FROM pairs SEMI JOIN items USING (caption_id) GROUP BY ALL"
        captions = dict(connection.execute(query).fetchall())
        query = "SELECT image_id, min(row_id) AS first, arg_min(url, row_id) FROM numbered_pairs"
        images = connection.execute(f"{query} SEMI JOIN items USING (image_id) GROUP BY ALL ORDER BY first").fetchall()
    make_folder(public / "images")
    if dataset.has_images:
        names, stored = {}, dataset.stored_images(np.array([row_id for _, row_id, _ in images]))
        for (image_id, *_), image in zip(images, stored, strict=True):
            digest = hashlib.sha256(f"{salt}{image_id}".encode()).hexdigest()
            names[image_id] = f"images/{digest[:20]}.{dataset.image_extension}"
            (public / names[image_id]).write_bytes(image.read())
    else:
        names = {
            image_id: url if url.lower().startswith(("http://", "https://")) else "" for image_id, _, url in images
        }
    for item in items:
        caption = captions[item["caption_id"]]
        cut = "…" if len(caption) > MOST_CAPTION_CHARACTERS else ""
        item |= {"image": names[item["image_id"]], "caption": caption[:MOST_CAPTION_CHARACTERS] + cut}


def write_handouts(tasks: Sequence[list[TaskItem]], folder: Path, image_url: str | None) -> None:
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True)
    facts = {"numbers": range(1, TASK_SIZE + 1), "scale": SCALE, "question": QUESTION}
    facts["base"] = f"{image_url.rstrip('/').removesuffix('/images')}/" if image_url else _UNHOSTED
    for name, template in (
        ("label-studio/config.xml", "config.xml.jinja"),
        ("mturk/template.html", "mturk.html.jinja"),
    ):
        atomic_write_text(folder / name, templates.get_template(template).render(facts))
    _write_label_studio(tasks, folder / "label-studio")
    wide = [_wide(task, _as_html, lambda caption: _as_html(caption, _MTURK_CAPTION_BYTES)) for task in tasks]
    atomic_write_text(folder / "mturk" / "tasks.csv", _csv([list(wide[0]), *(row.values() for row in wide)]))
    shown: Final = ("task", "item", "image", "caption")
    rows = ([*(as_cell(item[name]) for name in shown), "", ""] for task in tasks for item in task)
    # The byte-order mark tells Excel that this is UTF-8.
    atomic_write_text(folder / SHEET, "\ufeff" + _csv([[*shown, "answer", "annotator"], *rows]))
    scale = "\n".join(f"  {number}  {words}" for number, words in SCALE.items())
    atomic_write_text(
        folder / "README.txt",
        f"{QUESTION}\n\n{scale}\n\nIn {SHEET}, put a number under each answer, and your name under annotator.\n",
    )


def _wide(task: list[TaskItem], image: Callable[[str], str], caption: Callable[[str], str]) -> dict[str, str]:
    row = {"task": task[0]["task"]}
    for number, item in enumerate(task, 1):
        row |= {
            f"item_{number}": item["item"],
            f"image_{number}": image(item["image"]),
            f"caption_{number}": caption(item["caption"]),
        }
    return row


def _write_label_studio(tasks: Sequence[list[TaskItem]], folder: Path) -> None:
    files: list[list[str]] = [[]]
    size = 0
    for task in tasks:
        text = json.dumps(
            {"data": _wide(task, lambda image: image if is_url(image) else f"/data/local-files/?d={image}", str)}
        )
        if (size := size + len(text)) > _LABEL_STUDIO_BYTES:
            files.append([])
            size = len(text)
        files[-1].append(text)
    for number, texts in enumerate(files, 1):
        atomic_write_text(folder / f"tasks-{number}.json", "[" + ",\n".join(texts) + "]")


def _as_html(text: str, most: int = 2**31) -> str:
    """MTurk pastes cells into its page as they are, and refuses emoji. References cure both, and formulas too."""
    escaped = _UNSAFE.sub(lambda found: f"&#{ord(found[0])};", text)
    return escaped if len(escaped) <= most else re.sub(r"&#?\d*$", "", escaped[:most]) + "&#8230;"


def _csv(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()
