"""Simulated annotators. No person gave any answer in these tests."""

import csv

import numpy as np


def sheet_rows(folder):
    with (folder / "answers.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_answers(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("annotator", "item", "answer"), *rows])
    return path


class Crowd:
    """Careful annotators err at the rate `errors`. The share `guessers` of them answer at random."""

    def __init__(self, is_right, size=20, guessers=0.2, errors=0.05, seed=0):
        self._is_right, self._size, self._guessers, self._errors = is_right, size, round(size * guessers), errors
        self._random, self._done = np.random.default_rng(seed), {}

    def answer(self, batch, handout, people):
        """Each task in `handout` goes to so many annotators who have not had it."""
        rows = []
        for task in dict.fromkeys(row["task"] for row in sheet_rows(handout)):
            left = self._done.setdefault(task, self._random.permutation(self._size).tolist())
            for person in (left.pop() for _ in range(min(people, len(left)))):
                rows += [(f"simulated {person}", item["item"], self._judge(person, item)) for item in batch.tasks[task]]
        return rows

    def _judge(self, person, item):
        if person < self._guessers:
            return self._random.integers(1, 5)
        return 1 if self._is_right(item) != (self._random.random() < self._errors) else 4
