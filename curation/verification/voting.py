"""From the answers that count to one label for each pair, and how well annotators agree."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from pairsift.curation.verification.batch import CANDIDATE, Batch
from pairsift.curation.verification.screening import Screening, Sheets
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.verification_rows import Agreement

# For each candidate item, each annotator's answer.
Votes = dict[str, dict[str, int]]


def votes_of(sheets: Sheets, screening: Screening, batch: Batch) -> Votes:
    votes: Votes = {}
    for annotator in (name for name, record in screening.records.items() if record["trusted"]):
        for item, answer in sheets[annotator].items():
            if batch.items[item]["role"] == CANDIDATE:
                votes.setdefault(item, {})[annotator] = answer
    return votes


def still_wanted(margins: NDArray[np.int64], counts: NDArray[np.int64], judgements: int) -> NDArray[np.int64]:
    """The fewest further answers that could settle each pair, from its yeses less its noes, and their sum.

    A lead of a majority of `judgements` settles it. That is never less right than a vote of so many, and takes fewer
    answers where people agree. A pair that stays close is left to its majority.
    """
    lead, most = judgements // 2 + 1, 2 * judgements + 1
    wanted: NDArray[np.int64] = np.minimum(lead - np.abs(margins), np.maximum(most - counts, margins == 0)).clip(0)
    return wanted


def margin_of(answers: Iterable[int], last_yes: int) -> int:
    return sum(1 if answer <= last_yes else -1 for answer in answers)


def aggregate(votes: Votes, last_yes: int, method: str) -> dict[str, bool]:
    """A tie gets no label."""
    if method == "majority" or not votes:
        margins = {item: margin_of(own.values(), last_yes) for item, own in votes.items()}
        return {item: margin > 0 for item, margin in margins.items() if margin}
    try:
        from crowdkit.aggregation import DawidSkene
        from pandas import DataFrame
    except ImportError:
        raise PairsiftError("--aggregate dawid-skene needs pairsift's `crowd` extra.") from None
    rows = [
        (item, annotator, int(answer <= last_yes)) for item, own in votes.items() for annotator, answer in own.items()
    ]
    labels = DawidSkene(n_iter=100).fit_predict(DataFrame(rows, columns=["task", "worker", "label"]))
    return {item: bool(label) for item, label in labels.items()}


def agreement(votes: Votes, last_yes: int) -> Agreement:
    """On yes or no: the share of two answers to one pair that agree, and Krippendorff's alpha, where 0 is chance."""
    counts = [(sum(answer <= last_yes for answer in own.values()), len(own)) for own in votes.values() if len(own) > 1]
    yes, total = sum(own for own, _ in counts), sum(size for _, size in counts)
    if not counts:
        return {"pairwise": None, "alpha": None}
    observed = sum(2 * own * (size - own) / (size - 1) for own, size in counts) / total
    expected = 2 * yes * (total - yes) / (total * (total - 1))
    return {"pairwise": 1 - observed, "alpha": 1 - observed / expected if expected else None}


class Tally:
    """The candidates' votes, kept up as answers arrive and as annotators come to count or cease to."""

    def __init__(self, items: list[str], judgements: int, last_yes: int) -> None:
        self.items, self._judgements, self._last_yes = items, judgements, last_yes
        self._positions, self._counted = {item: position for position, item in enumerate(items)}, set[str]()
        self._margins, self._counts = np.zeros((2, len(items)), np.int64)

    def wanted(self) -> NDArray[np.int64]:
        return still_wanted(self._margins, self._counts, self._judgements)

    def positions(self, items: Iterable[str]) -> NDArray[np.int64]:
        """Of those that are candidates."""
        return np.array([self._positions[item] for item in items if item in self._positions], np.int64)

    def count(self, annotator: str, answers: Mapping[str, int], counts: bool) -> None:
        if counts != (annotator in self._counted):
            self._counted ^= {annotator}
            for item, answer in answers.items():
                self._add(item, answer, 1 if counts else -1)

    def change(self, annotator: str, item: str, before: int | None, after: int | None) -> None:
        for answer, sign in ((before, -1), (after, 1)) if annotator in self._counted else ():
            if answer:
                self._add(item, answer, sign)

    def _add(self, item: str, answer: int, sign: int) -> None:
        if (position := self._positions.get(item)) is not None:
            self._margins[position] += sign * margin_of([answer], self._last_yes)
            self._counts[position] += sign
