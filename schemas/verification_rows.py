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
    # What annotators see.
    image: NotRequired[str]
    caption: NotRequired[str]
    # The pair that the label is about, if the dataset has it; and the first pairs with the image and the caption.
    uid: NotRequired[str | None]
    image_uid: NotRequired[str]
    caption_uid: NotRequired[str | None]


class TaskItem(PairToJudge):
    # None for a candidate that looks the same as another, and takes that one's answers.
    task: str | None
    item: str


class LabelledItem(TaskItem):
    answers: list[int]
    lenient: bool | None
    strict: bool | None
    # One of those two, as the import chose.
    label: bool | None
    settled: bool


class ShownItem(TypedDict):
    """All that an annotator may see of an item."""

    item: str
    image: str
    caption: str


class Work(TypedDict):
    """What an annotator's page shows. Nothing in it tells a known pair from a candidate."""

    annotator: str
    status: Literal["working", "waiting", "done", "stopped"]
    items: list[ShownItem]
    answered: int
    # An estimate.
    left: int
    # The item whose answer can be taken back.
    last: str | None
    # Why the last request changed nothing.
    notice: str | None


class AnnotatorRecord(TypedDict):
    annotator: str
    # Only a trusted annotator's answers count. An unclear one has yet to show whether they look.
    status: Literal["trusted", "unclear", "set aside"]
    trusted: bool
    why: str
    answers: int
    known_right: int
    known_wrong: int
    # Of the candidates that others' answers settle, how many they answered, and how many in the same way.
    compared: int
    agreed: int


class Agreement(TypedDict):
    pairwise: float | None
    alpha: float | None


# `with` and `without` have `map@r` and `r@1`, with and without the positives that only this proposer found.
ProposerBias = TypedDict(
    "ProposerBias", {"proposer": str, "only_its_own": int, "with": dict[str, float], "without": dict[str, float]}
)


class Audit(TypedDict):
    by: str
    target: float
    threshold: float | None
    # Each has a `threshold`, the `precision` with its interval from `low` to `high`, and the `yield`.
    points: list[dict[str, float]]


class ImportReport(TypedDict):
    answers: int
    candidates: int
    labelled: int
    positive: int
    # Pairs that need a further judgement, and those of them whose answers tie.
    in_doubt: int
    tied: int
    tasks_again: int
    agreement: Agreement
    problems: list[str]
    annotators: list[AnnotatorRecord]
    answers_set_aside: int
    known_pairs_set_aside: int
    # Those known pairs, which trusted annotators contradict.
    arguable: list[ShownItem]
    audit: NotRequired[Audit]
    bias: NotRequired[list[ProposerBias]]


class ServedLinks(TypedDict):
    """`url` is the first annotator's link, or else the open one."""

    url: str
    progress: str
    annotators: dict[str, str]
    open: str | None
