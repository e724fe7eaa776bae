"""The rows of a verification batch's tables, and the report of an import."""

from typing import Literal, NotRequired, TypedDict

from pairsift.schemas.index import Modality

Role = Literal["candidate", "positive", "negative", "padding"]


class SampledQuery(TypedDict):
    kind: Modality
    query: str
    positives: list[str]
    # The ids that each proposer found, best first.
    rankings: list[list[str]]


class Proposal(TypedDict):
    proposer: str
    query: Modality
    rank: int


class PairToJudge(TypedDict):
    image_id: str
    caption_id: str
    role: Role
    proposals: NotRequired[list[Proposal]]
    # For an audit, the band of scores that it was sampled from.
    stratum: NotRequired[int]


class TaskItem(PairToJudge):
    task: str
    item: str
    image: str
    caption: str


class LabelledItem(TaskItem):
    answers: list[int]
    lenient: bool | None
    strict: bool | None


class ShownItem(TypedDict):
    """All that an annotator may see of an item."""

    item: str
    image: str
    caption: str
    answer: int | None


class ShownTask(TypedDict):
    items: list[ShownItem]
    finished: int
    wanted: int


class AnnotatorRecord(TypedDict):
    annotator: str
    tasks_passed: int
    tasks_set_aside: int
    known_right: int
    known_wrong: int
    trusted: bool


class Agreement(TypedDict):
    pairwise: float | None
    alpha: float | None


# `with` and `without` have `map@r` and `r@1`, with and without the positives that only this proposer found.
ProposerBias = TypedDict(
    "ProposerBias", {"proposer": str, "only_its_own": int, "with": dict[str, float], "without": dict[str, float]}
)


class Audit(TypedDict):
    target: float
    threshold: float | None
    # Each has a `threshold`, the `precision` with its interval from `low` to `high`, and the `yield`.
    points: list[dict[str, float]]


class ImportReport(TypedDict):
    answers: int
    candidates: int
    labelled: int
    positive: int
    tasks_again: int
    agreement: Agreement
    problems: list[str]
    annotators: list[AnnotatorRecord]
    tasks_set_aside: int
    known_pairs_set_aside: int
    audit: NotRequired[Audit]
    bias: NotRequired[list[ProposerBias]]
