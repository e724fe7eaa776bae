"""What annotators are given, for each tool. It holds random ids, images and captions, and nothing else."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Final

from jinja2 import Environment, FileSystemLoader

from pairsift.curation.io.atomic import atomic_write_text
from pairsift.curation.sources.dialect import is_url
from pairsift.curation.sources.sheets import as_cell
from pairsift.schemas.verification import ABOUT_CHECKS, MEANINGS, QUESTION, SCALE
from pairsift.schemas.verification_rows import TaskItem

SHEET = "answers.csv"
# Label Studio imports up to 250,000 tasks or 50 MB at a time, and a task has over 120 bytes.
_LABEL_STUDIO_BYTES = 30_000_000


def write_handouts(tasks: Sequence[list[TaskItem]], folder: Path, people: Mapping[str, int]) -> None:
    """`people` says by how many each candidate is to be judged."""
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True)
    config = templates.get_template("config.xml.jinja").render(scale=SCALE, question=QUESTION)
    atomic_write_text(folder / "label-studio/config.xml", config)
    # Its free edition takes one answer to a task. So each person gets a project of their own, with its own copies.
    for person in range(1, max(people.values()) + 1):
        own = [task for task in tasks if any(people.get(item["item"], 0) >= person for item in task)]
        items = [item for task in own for item in task if people.get(item["item"], person) >= person]
        _write_label_studio(items, folder / "label-studio", f"person-{person}")
    shown: Final = ("task", "item", "image", "caption")
    rows = ([*(as_cell(item[name]) for name in shown), "", ""] for task in tasks for item in task)
    # The byte-order mark tells Excel that this is UTF-8.
    atomic_write_text(folder / SHEET, "\ufeff" + _csv([[*shown, "answer", "annotator"], *rows]))
    scale = "\n".join(f"  {number}  {words}: {MEANINGS[number]}" for number, words in SCALE.items())
    how = f"In {SHEET}, put a number under each answer, and your name under annotator."
    atomic_write_text(folder / "README.txt", f"{QUESTION}\n\n{scale}\n\n{ABOUT_CHECKS}\n\n{how}\n")


def _write_label_studio(items: Sequence[TaskItem], folder: Path, name: str) -> None:
    files: list[list[str]] = [[]]
    size = 0
    for item in items:
        image = item["image"] if is_url(item["image"]) else f"/data/local-files/?d={item['image']}"
        text = json.dumps({"data": {"item_1": item["item"], "image_1": image, "caption_1": item["caption"]}})
        if (size := size + len(text)) > _LABEL_STUDIO_BYTES:
            files.append([])
            size = len(text)
        files[-1].append(text)
    for number, texts in enumerate(files, 1):
        atomic_write_text(
            folder / f"{name}{f'-part-{number}' if number > 1 else ''}.json", "[" + ",\n".join(texts) + "]"
        )


def _csv(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()
