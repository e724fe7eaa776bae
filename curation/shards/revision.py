"""Which shards a run has work in, and which of a committed shard's rows it does again."""

from collections.abc import Generator

import numpy as np
from numpy.typing import NDArray

from pairsift.curation.filters.threshold import SCORE_TOLERANCE, below_threshold
from pairsift.curation.planning.plan_files import read_positions
from pairsift.curation.shards.job import Job, ShardTask
from pairsift.curation.shards.records import Outcome, rejection
from pairsift.curation.store.damage import ShardState
from pairsift.curation.store.folder import position_of
from pairsift.curation.store.layout import RowResult
from pairsift.schemas.manifest import Commit
from pairsift.schemas.options import FetchOptions
from pairsift.schemas.reasons import TRANSIENT, Reason, Rejected


def retried_reasons(options: FetchOptions) -> set[Reason]:
    reasons = set(TRANSIENT) if options.retry_failed else set()
    # Whoever adds this flag after seeing those rejects wants them fetched.
    return reasons | {Reason.PRIVATE_ADDRESS} if options.allow_private_hosts else reasons


def needs_revision(state: ShardState, options: FetchOptions, threshold: float | None) -> bool:
    return state.threshold != threshold or bool(state.damaged or retried_reasons(options) & state.outcomes)


class Revision:
    """A committed shard's rows in its next generation."""

    def __init__(self, earlier: Commit, job: Job, task: ShardTask) -> None:
        self._earlier, self._job, self._task = earlier, job, task
        # Close calls that are being scored again, each with what its stored score alone would make of it.
        self._fallbacks: dict[int, Outcome] = {}
        # By their SHA-256, the embeddings of the images of rows that have changed. An image itself may not have.
        self.known_images: dict[str, NDArray[np.floating]] = {}

    def carried_over(self) -> Generator[Outcome]:
        """The rows that need not be done again."""
        job, task = self._job, self._task
        stale = set(read_positions(job.folder.stale_path(task.shard)))
        for key, result, image in job.layout.results(job.folder.root, task.shard, task.damaged):
            if (position := position_of(key, task.shard)) in stale:
                if "image_embedding" in result and result["sha256"]:
                    self.known_images[result["sha256"]] = result["image_embedding"]
            elif outcome := self._revised(Outcome(position, result, image)):
                if self._is_close_call(result):
                    self._fallbacks[outcome.position] = outcome
                else:
                    yield outcome

    def settled(self, outcome: Outcome) -> Outcome:
        """A row that was done again. What was stored gives way only to a new score for the very same image."""
        stored, new = self._fallbacks.pop(outcome.position, None), outcome.result
        if stored is None or new.get("reason") == Reason.TAKEN_DOWN:
            return outcome
        was_scored = new.get("reason") in (None, Reason.LOW_SIMILARITY)
        return outcome if was_scored and new["sha256"] == stored.result["sha256"] else stored

    def _revised(self, outcome: Outcome) -> Outcome | None:
        job, reason = self._job, outcome.result.get("reason")
        was_scored = reason in (None, Reason.LOW_SIMILARITY)
        if self._task.placeholders:
            if was_scored and outcome.result["sha256"] in self._task.placeholders:
                problem = Rejected(
                    Reason.PLACEHOLDER, "the same plain graphic came from many URLs with different captions"
                )
                return rejection(outcome.position, problem, outcome.result)
            return outcome
        if reason in retried_reasons(job.options):
            return None
        if self._earlier.threshold == job.threshold:
            return outcome
        if not was_scored:
            return None if reason == Reason.NO_CAPTION and job.threshold is None else outcome
        if objection := below_threshold(outcome.result.get("similarity"), job.threshold):
            return rejection(outcome.position, objection, outcome.result)
        return None if reason else outcome

    def _is_close_call(self, result: RowResult) -> bool:
        score, threshold = result.get("similarity"), self._job.threshold
        if score is None or threshold is None or threshold == self._earlier.threshold or self._earlier.exact:
            return False
        return result.get("reason") in (None, Reason.LOW_SIMILARITY) and abs(score - threshold) <= SCORE_TOLERANCE
