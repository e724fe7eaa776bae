"""From the answers that count to one label for each pair, and how well annotators agree."""

from pairsift.curation.verification.batch import CANDIDATE, Batch
from pairsift.curation.verification.screening import Screening, Submissions
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.verification_rows import Agreement

# For each candidate item, each annotator's answer.
Votes = dict[str, dict[str, int]]


def votes_of(submissions: Submissions, screening: Screening, batch: Batch) -> Votes:
    votes: Votes = {}
    for annotator, task in sorted(screening.passed):
        for item, answer in submissions[annotator, task].items():
            if batch.items[item]["role"] == CANDIDATE:
                votes.setdefault(item, {})[annotator] = answer
    return votes


def aggregate(votes: Votes, last_yes: int, method: str) -> dict[str, bool]:
    """A tie gets no label."""
    if method == "majority" or not votes:
        margins = {item: sum(1 if answer <= last_yes else -1 for answer in own.values()) for item, own in votes.items()}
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
