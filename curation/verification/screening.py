"""Which annotators' work on which tasks counts, judged by the pairs whose answer is known."""

import math
from collections import Counter
from dataclasses import dataclass, field

from pairsift.curation.verification.answers import Answers
from pairsift.curation.verification.batch import NEGATIVE, POSITIVE, Batch
from pairsift.curation.verification.packing import PairIds, ids_of
from pairsift.schemas.verification import LENIENT, TASK_SIZE

# One annotator's answers in one task, by item.
Submissions = dict[tuple[str, str], dict[str, int]]
_CAREFUL, _ODDS_AGAINST = 0.9, 20


@dataclass
class Screening:
    passed: set[tuple[str, str]] = field(default_factory=set)
    failed: set[tuple[str, str]] = field(default_factory=set)
    # For each annotator: known pairs answered rightly, and wrongly.
    known_results: dict[str, Counter[bool]] = field(default_factory=dict)
    distrusted: set[str] = field(default_factory=set)
    # Known pairs that most annotators failed.
    doubtful: set[PairIds] = field(default_factory=set)

    def judgements(self, submissions: Submissions) -> Counter[str]:
        """For each task, the annotators who finished it and passed."""
        return Counter(task for annotator, task in self.passed if len(submissions[annotator, task]) == TASK_SIZE)


def submissions_of(answers: Answers, batch: Batch) -> Submissions:
    submissions: Submissions = {}
    for (annotator, item), (answer, _) in sorted(answers.items()):
        if item in batch.items:
            submissions.setdefault((annotator, batch.items[item]["task"]), {})[item] = answer
    return submissions


def screen(submissions: Submissions, batch: Batch) -> Screening:
    """Work whose known pairs are not yet answered neither passes nor fails."""
    results: dict[tuple[str, str], list[tuple[PairIds, bool]]] = {}
    for (annotator, task), submission in submissions.items():
        known = [item for item in batch.tasks[task] if item["role"] in (POSITIVE, NEGATIVE)]
        if all(item["item"] in submission for item in known):
            results[annotator, task] = [
                (ids_of(item), (submission[item["item"]] <= LENIENT) == (item["role"] == POSITIVE)) for item in known
            ]
    screening = Screening()
    for _ in range(2):  # the second round asks only trusted annotators which known pairs are doubtful
        votes: dict[PairIds, dict[str, bool]] = {}
        for (annotator, _task), own in results.items():
            for pair, right in own if annotator not in screening.distrusted else ():
                votes.setdefault(pair, {})[annotator] = right
        screening = Screening(doubtful={pair for pair, own in votes.items() if 2 * sum(own.values()) < len(own) > 1})
        for (annotator, _task), own in results.items():
            known_results = screening.known_results.setdefault(annotator, Counter())
            known_results.update(right for pair, right in own if pair not in screening.doubtful)
        screening.distrusted = {
            annotator for annotator, known_results in screening.known_results.items() if _is_guessing(known_results)
        }
    for work, own in results.items():
        passes = work[0] not in screening.distrusted and all(right or pair in screening.doubtful for pair, right in own)
        (screening.passed if passes else screening.failed).add(work)
    return screening


def _is_guessing(known_results: Counter[bool]) -> bool:
    """A guesser passes one task in four, so a record far likelier from a coin than from care voids them all."""
    evidence = known_results[True] * math.log(0.5 / _CAREFUL) + known_results[False] * math.log(0.5 / (1 - _CAREFUL))
    return evidence > math.log(_ODDS_AGAINST)
