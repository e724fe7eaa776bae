"""Simulated annotators. No person gave any answer in these tests."""

import csv
import shutil

import numpy as np
import pyarrow.parquet as pq

import pairsift
from pairsift.curation.verification.batch import Batch, by_task
from tests.support.data import CAPTIONS, CAT, HOSTILE, lay, photo, write_list
from tests.support.embeddings import dataset_of

_ALIKE = 3


def sheet_rows(folder):
    with (folder / "answers.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_answers(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("annotator", "item", "answer"), *rows])
    return path


def is_right(item):
    """The truth about `simulated_proposers`: each run of three pairs shows one thing."""
    return int(item["image_id"][1:]) // _ALIKE == int(item["caption_id"][1:]) // _ALIKE


def simulated_proposers(folder, pairs=600):
    """Two datasets of the same pairs, under a good model and a poor one."""
    chance = np.random.default_rng(0)
    meaning = chance.standard_normal((pairs // _ALIKE, 512)).repeat(_ALIKE, 0) + 0.3 * chance.standard_normal(
        (pairs, 512)
    )
    columns = {name: [f"{name[0]}{n}" for n in range(pairs)] for name in ("image_id", "caption_id")}
    columns |= {"caption": [f"{HOSTILE}\n{n}" for n in range(pairs)], "number": range(pairs)}
    made = [
        dataset_of(folder / name, meaning, meaning + noise * chance.standard_normal(meaning.shape), **columns)
        for name, noise in (("sharp", 1), ("dull", 7))
    ]
    return [path.rename(folder / f"{path.parent.name}-model") for path in made]


class Crowd:
    """Each member is an accuracy, or "yes", "no", "random" or "copier". Copiers all give the same random answers."""

    def __init__(self, members, seed=0, truth=is_right):
        self.members = {f"{kind} {number}": kind for number, kind in enumerate(members)}
        self.honest = {name for name, kind in self.members.items() if not isinstance(kind, str)}
        self._truth, self._random, self._seen, self._copied = truth, np.random.default_rng(seed), {}, {}

    def judge(self, name, item):
        match self.members[name]:
            case "yes" | "no" as always:
                return 1 if always == "yes" else 4
            case "random":
                return int(self._random.integers(1, 5))
            case "copier":
                return self._copied.setdefault(item["item"], int(self._random.integers(1, 5)))
            case accuracy:
                return 1 if self._truth(item) == (self._random.random() < accuracy) else 4

    def fill_in(self, batch, handout, people):
        """Each task of a sheet goes to so many members, those who have seen least of it first."""
        rows = []
        for task in by_task(sheet_rows(handout)).values():
            items = {row["item"] for row in task if batch.items[row["item"]]["role"] == "candidate"}
            names = self._random.permutation(list(self.members)).tolist()
            for name in sorted(names, key=lambda name: len(items & self._seen.setdefault(name, set())))[:people]:
                fresh = [row["item"] for row in task if row["item"] not in self._seen[name]]
                rows += [(name, item, self.judge(name, batch.items[item])) for item in fresh]
                self._seen[name].update(fresh)
        return rows

    def work_through(self, batch, queue):
        """All at once, until the queue has nothing for anyone. Returns each one's last state."""
        while True:
            states = {name: queue.work(name) for name in self._random.permutation(list(self.members)).tolist()}
            if not any(state["items"] for state in states.values()):
                return states
            for name, state in states.items():
                for item in (own["item"] for own in state["items"][: self._random.integers(1, 6)]):
                    queue.answer(name, item, self.judge(name, batch.items[item]))


def copy_to_serve(batch, folder):
    """Simulated datasets have no images, so every item is given one empty file."""
    copy = Batch(shutil.copytree(batch.root, folder))
    assert copy.distinct  # from the original images' names
    (copy.public / "blank").touch()
    for item in copy.items.values():
        item["image"] = "blank"
    return copy


def accuracy_of(folder):
    """Of an import's labels, and their number."""
    labels = [row for row in pq.read_table(folder / "labels.parquet").to_pylist() if row["label"] is not None]
    return np.mean([row["label"] == is_right(row) for row in labels] or np.nan), len(labels)


_LONG = f"{CAT}, " * 23


def photo_batch(folder):
    """A small batch of real photos, each with its own caption. One is very long."""
    captions = CAPTIONS | {"camera.png": HOSTILE, "chelsea.png": _LONG.strip()}
    lay(folder, {name: photo(name) for name in captions})
    pairsift.curate(
        write_list(folder / "list.csv", captions.items(), ("path", "caption")), folder / "dataset", threshold=None
    )
    pairsift.verify_export(folder / "dataset", folder / "batch", top=3)
    return Batch(folder / "batch")


def right_answer(item):
    """For a dataset in which only the original pairs match."""
    return 1 if item["uid"] else 4
