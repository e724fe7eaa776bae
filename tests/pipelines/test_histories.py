"""Random histories of one dataset, with kills, against a simple model of its rows."""

import os
import random
from dataclasses import dataclass
from itertools import count, product

import pytest

import pairsift
from tests.support.data import bytes_in, dataset_rows, outcomes, small_jpeg, stored_image, table, write_list
from tests.support.kills import call_until
from tests.support.models import local_model
from tests.support.web import reply

IMAGES, WORDS = range(12), ("cat", "dog", "bus")
STEPS = 16


@dataclass
class Row:
    image: int
    caption: str
    outcome: str | None = None


class History:
    def __init__(self, web, folder, seed):
        self.web, self.folder, self.out, self.chance = web, folder, folder / "out", random.Random(seed)
        self.options = {"allow_private_hosts": True, "precision": "fp32", "shard_size": 4, "retries": 0}
        self.options |= {"keep_going": True, "model": local_model(folder / "model")}
        self.rows, self.lists, self.down, self.removed, self.names = [], [], set(), set(), count()
        self.kills, self.threshold = 0, None
        self.serve()
        every = [Row(image, f"{word} of [{image}]") for image, word in product(IMAGES, WORDS)]
        pairsift.curate(self.write(every), reference := folder / "reference", threshold=None, **self.options)
        pairs = table(reference, "pairs")
        self.scores = {row["caption"]: row["similarity"] for row in pairs}
        self.images = {row["caption"]: stored_image(reference, row) for row in pairs}

    def url(self, image):
        return self.web.url(f"/image-{image}.jpg", host=1 + image % 3)

    def serve(self):
        for image in IMAGES:
            self.web.serve(f"/image-{image}.jpg", reply(status=500) if image in self.down else small_jpeg(8 * image))

    def write(self, rows):
        return write_list(self.folder / f"{next(self.names)}.csv", [(self.url(row.image), row.caption) for row in rows])

    def run(self, function, *arguments, meanwhile=lambda: None, **options):
        """To its end, though it may first be killed once or twice."""
        while self.chance.random() < 0.6 and call_until(self.chance.randrange(14), function, *arguments, **options):
            self.kills += 1
            self.check_while_unfinished()
            meanwhile()
        return function(*arguments, **options)

    def passes(self, row, threshold):
        return threshold is None or self.scores[row.caption] >= threshold

    def some_threshold(self):
        scores = sorted(self.scores.values())
        return self.chance.choice([None, *((scores[n] + scores[n + 1]) / 2 for n in range(0, 30, 5))])

    def curate(self, retry=False):
        def maybe_remove():
            if (self.out / "commits/00000-0.json").exists() and self.chance.random() < 0.4:
                self.remove()

        self.down = set(self.chance.sample(IMAGES, 3))
        self.serve()
        options = self.options | {"threshold": self.threshold, "retry_failed": retry}
        self.run(pairsift.curate, self.lists, self.out, meanwhile=maybe_remove, **options)
        for number, row in enumerate(self.rows):
            passes = self.passes(row, self.threshold)
            is_due = row.outcome is None or row.outcome == ("server_error" if retry else None)
            if row.outcome is None and any(earlier.caption == row.caption for earlier in self.rows[:number]):
                row.outcome = "repeat"
            elif is_due or (row.outcome == "low_similarity" and passes):
                row.outcome = "server_error" if row.image in self.down else "kept"
            if row.outcome == "kept" and not passes:
                row.outcome = "low_similarity"

    def append(self):
        images = self.chance.choices(IMAGES, k=self.chance.randint(3, 7))
        self.rows += (rows := [Row(image, f"{self.chance.choice(WORDS)} of [{image}]") for image in images])
        self.lists.append(self.write(rows))
        self.curate()

    def change_threshold(self):
        self.threshold = self.some_threshold()
        self.curate()

    def retry(self):
        self.curate(retry=True)

    def remove(self):
        if len(self.removed) < len(IMAGES) / 2:
            (path := self.folder / "takedown.txt").write_text(self.url(image := self.chance.choice(IMAGES)))
            assert self.run(pairsift.remove, self.out, path, yes=True).applied
            self.removed.add(image)
            self.check_traces()

    def index(self):
        if "kept" in self.expected():
            self.run(pairsift.index, self.out, model=self.options["model"])

    def select(self):
        word, subset = self.chance.choice(WORDS), self.folder / f"subset-{next(self.names)}"
        self.run(pairsift.select, self.out, subset, where=f"caption NOT LIKE '{word}%'")
        assert pairsift.check(subset).ok
        assert outcomes(dataset_rows(subset)) == [
            "condition" if outcome == "kept" and row.caption.startswith(word) else outcome
            for row, outcome in zip(self.rows, self.expected(), strict=True)
        ]

    def expected(self):
        return ["taken_down" if row.image in self.removed else row.outcome for row in self.rows]

    def check_traces(self):
        content = bytes_in(self.out)
        traces = [text.encode() for image in self.removed for text in (f" of [{image}]", f"image-{image}.jpg")]
        assert not [trace for trace in traces if trace in content]

    def check_while_unfinished(self):
        """Whatever is committed can be read, is there once, and has the right image."""
        if list(self.out.glob("commits/0*.json")):
            keys = pairsift.sql(self.out, "SELECT key FROM pairs UNION ALL SELECT key FROM rejects")["key"].to_pylist()
            assert len(keys) == len(set(keys))
            stored = pairsift.Gallery(self.out).ranker.pairs
            for pair in pairsift.sql(self.out, "SELECT key, caption FROM pairs").to_pylist():
                assert stored.image(pair["key"]) == self.images[pair["caption"]]

    def check(self):
        rows = dataset_rows(self.out)
        assert outcomes(rows) == self.expected()
        assert pairsift.check(self.out).problems == []
        kept = [row for row in rows if not row.get("reason")]
        assert all(stored_image(self.out, row) == self.images[row["caption"]] for row in kept)
        hits = pairsift.search(self.out, "a cat", 100, model=self.options["model"])
        assert sorted(hit["url"] for hit in hits) == sorted({row["url"] for row in kept})
        self.check_traces()


@pytest.mark.parametrize("seed", range(int(os.environ.get("PAIRSIFT_HISTORIES", 2))))
def test_a_dataset_ends_as_the_model_says(web, tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)  # where a takedown finds the model, to rebuild the index
    history = History(web, tmp_path, seed)
    actions = [history.append, history.change_threshold, history.retry, history.remove, history.index, history.select]
    for action in [history.append, *history.chance.choices(actions, k=STEPS)]:
        action()
        history.check()
    assert history.kills
