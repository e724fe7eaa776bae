"""Columns that are added to a dataset: their records, and the options and results of `score` and `join`."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from pairsift.schemas.base import Accepts, Column, Location, PathLike
from pairsift.schemas.inputs import TableInput
from pairsift.schemas.options import MODEL_NAMES, ModelOptions, RunOptions


class ColumnRecord(BaseModel):
    """columns/NAME.json. One command can add several columns, which then share a record."""

    name: str = Field(pattern=r"^\w[\w-]*$")
    # An Arrow IPC schema in base64.
    arrow_schema: str
    # Of all that decides the values.
    fingerprint: str
    # For the card: the command and its arguments, less the dataset.
    command: list[str]
    # The names of the records that it was computed from.
    reads: list[str] = []
    # A dataset's columns are numbered in the order in which they were added.
    number: int = 0
    # Whether it came with the rows, from the dataset that they were taken from.
    is_inherited: bool = False
    # What a signal keeps, in order to score later rows as it did the first.
    state: list[str] = []


class ColumnOptions(RunOptions):
    replace: bool = Field(False, description="Replace a column of the same name that was made in another way.")


class ScoreOptions(ColumnOptions, ModelOptions):
    model: str | None = Field(None, description=f"Score with another open_clip model: {MODEL_NAMES}.")
    caption: Column | None = Field(None, description="Score the captions in this column instead of the original ones.")
    classifier: Annotated[str | None, Accepts(str | None, "ORG/NAME")] = Field(
        None, description="An image classifier, for timm or transformers, on the Hugging Face Hub or in a folder."
    )
    label: str | None = Field(None, description="For --classifier, the label whose probability is the score.")
    head: Location | None = Field(
        None, description="The weights of a linear or MLP head on the image embedding: .pth, .safetensors or .npz."
    )
    activation: Literal["none", "relu", "gelu"] | None = Field(
        None, description="For a --head with several layers, the activation between them."
    )
    examples: Annotated[Any, Accepts(PathLike | TableInput | None, "TABLE")] = Field(
        None, description="A table of uids or URLs with a yes-or-no `label`, from which to learn a probe."
    )
    function: Annotated[Any, Accepts(Callable[..., object] | str | None, "FILE.py:NAME")] = Field(
        None, description="Your own function or Signal. A function's parameters name the columns that it reads."
    )
    bank: Location | None = Field(
        None, description="For contrast, a dataset of other pairs to compare with. By default, a sample of this one."
    )


class JoinOptions(ColumnOptions):
    on: Column | None = Field(
        None, description="The column to match rows by. By default, the table's uid, key, image_id, url or path."
    )
    prefix: str = Field("", description="Text to put before the name of each added column.")


class ProbeQuality(BaseModel):
    """Cross-validated, on the labelled examples."""

    positives: int
    negatives: int
    auc: float
    # At a probability of one half.
    balanced_accuracy: float


class KeyReport(BaseModel):
    """How a table's keys match a dataset."""

    on: str
    matched_pairs: int
    unmatched_pairs: int
    # Keys of the table that no pair has, and the first few of them.
    unmatched_keys: int
    unmatched_examples: list[str]
    # Keys that are in several rows of the table. If those rows disagree, none of them is used.
    repeated_keys: int
    conflicting_keys: int
    conflicting_examples: list[str]


class ColumnSummary(BaseModel):
    """What `score` or `join` added."""

    dataset: str
    columns: list[str]
    pairs: int
    # The pairs that had no value before this run.
    computed: int
    seconds: float
    keys: KeyReport | None = None
    quality: ProbeQuality | None = None
    # A joined table's columns whose names the dataset uses already.
    skipped_columns: list[str] = []
