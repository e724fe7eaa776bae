"""Which shards a run has work in, and which of a committed shard's rows it does again."""

from pairsift.curation.filters.threshold import SCORE_TOLERANCE, below_threshold
from pairsift.curation.shards.items import Outcome, rejection
from pairsift.curation.shards.job import Job, ShardTask
from pairsift.curation.store.damage import ShardState
from pairsift.schemas.manifest import Commit
from pairsift.schemas.options import FetchOptions
from pairsift.schemas.reasons import TRANSIENT, Reason, Rejected


def retried_reasons(options: FetchOptions) -> set[Reason]:
    reasons = set(TRANSIENT) if options.retry_failed else set()
    # Whoever adds this flag after seeing those rejects wants them fetched.
    return reasons | {Reason.PRIVATE_ADDRESS} if options.allow_private_hosts else reasons


def needs_revision(state: ShardState, options: FetchOptions, threshold: float | None) -> bool:
    return state.threshold != threshold or bool(state.damaged or retried_reasons(options) & state.outcomes)


def revise(outcome: Outcome, earlier: Commit, job: Job, task: ShardTask) -> Outcome | None:
    """A row's outcome in the next generation, or None if the row must be done again."""
    reason, score = outcome.result.get("reason"), outcome.result.get("similarity")
    was_scored = reason in (None, Reason.LOW_SIMILARITY)
    if task.placeholders:
        if was_scored and outcome.result["sha256"] in task.placeholders:
            problem = Rejected(Reason.PLACEHOLDER, "one flat picture behind many URLs and captions")
            return rejection(outcome.position, problem, outcome.result)
        return outcome
    if reason in retried_reasons(job.options):
        return None
    if earlier.threshold == job.threshold:
        return outcome
    if not was_scored:
        return None if reason == Reason.NO_CAPTION and job.threshold is None else outcome
    if (
        score is not None
        and job.threshold is not None
        and not earlier.exact
        and abs(score - job.threshold) <= SCORE_TOLERANCE
    ):
        return None
    if objection := below_threshold(score, job.threshold):
        return rejection(outcome.position, objection, outcome.result)
    return None if reason else outcome
