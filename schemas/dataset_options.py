"""The options and results of the commands that work on a finished dataset."""

from collections.abc import Callable
from typing import Any, Literal, Self, TypedDict

from pydantic import BaseModel, Field, field_validator, model_validator

from pairsift.schemas.base import Conditions, Location, Locations, Options
from pairsift.schemas.gallery_options import QueryModelOptions
from pairsift.schemas.options import MODEL_NAMES, ModelOptions, RunOptions


class EmbedOptions(RunOptions, ModelOptions):
    model: str = Field(description=f"The new open_clip model: {MODEL_NAMES}.")


class SelectOptions(RunOptions, QueryModelOptions):
    where: Conditions = Field(
        None, description="Keep only pairs that meet an SQL condition, such as 'width > 200'. Several all apply."
    )
    threshold: float | None = Field(None, ge=-1, le=1, description="Keep only pairs with at least this CLIP score.")
    top_fraction: float | None = Field(
        None, gt=0, le=1, description="Keep only this best-scored share of all the dataset's pairs."
    )
    exclude: Locations = Field(
        [], description="Drop copies and near-copies of another dataset's images, such as a test set's."
    )
    dedup: bool = Field(False, description="Of each group of copies and near-copies, keep only the best-scored image.")
    cosine: float | None = Field(
        None,
        gt=0,
        le=1,
        description="Count images as near-copies from this cosine between their embeddings. 1 finds only "
        "identical files.",
    )
    sample: float | None = Field(
        None, gt=0, description="Keep a random sample of the pairs that are left: this many, or this share if below 1."
    )
    seed: int = Field(0, ge=0, description="The random seed of the sample.")

    def rules(self) -> dict[str, Any]:
        own = set(SelectOptions.model_fields) - set(RunOptions.model_fields) - set(ModelOptions.model_fields)
        return self.model_dump(mode="json", include=own, exclude_defaults=True)

    @field_validator("sample", mode="wrap")
    @classmethod
    def _is_a_count_or_a_share(cls, given: object, parse: Callable[[object], float | None]) -> float | None:
        sample = parse(given)
        if sample == 1 and str(given).strip() != "1":
            raise ValueError("it could mean one pair or all of them. Write 1 for one pair, or leave it out for all")
        if sample and sample > 1 and not sample.is_integer():
            raise ValueError("give a whole number of pairs, or a share below 1")
        return sample

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        if not self.rules().keys() - {"seed", "cosine"}:
            raise ValueError("Give --where, --threshold, --top-fraction, --exclude, --dedup or --sample.")
        return self


class RemoveOptions(RunOptions):
    yes: bool = Field(False, description="Remove the rows without asking first.")
    only_listed: bool = Field(False, description="Keep other rows that have the same image as a listed row.")


class ExportOptions(RunOptions):
    format: Literal["webdataset", "datacomp", "clip-retrieval", "negatives"] = Field(
        "webdataset",
        description="Training tars, a DataComp subset file, clip-retrieval's embeddings, or hard negatives.",
    )
    shard_size: int = Field(10_000, ge=1, description="The largest number of samples in a WebDataset tar.")
    seed: int = Field(0, ge=0, description="The random seed of the shuffle.")
    negatives: int = Field(
        5, ge=1, le=200, description="The number of hard negative captions, and of images, for each pair."
    )
    positives: Location | None = Field(
        None, description="Labels with further true pairs, which are then never used as negatives."
    )


class ReportOptions(Options):
    thumbnails: bool = Field(
        False, description="Show sample images for each range of scores. They are not screened for unsafe content."
    )


class RemovalSummary(BaseModel):
    """What a takedown list matches, and whether it has been applied."""

    pairs: int
    rejects: int
    # Of those, the rows that are not listed but show the same image as one that is.
    same_image: int
    unfinished_rows: int
    examples: list[dict[str, str | None]]
    # The lines of the list that cover no row and are new to the dataset, and the first few of them.
    unmatched: int
    unmatched_examples: list[str]
    applied: bool = False

    @property
    def rows(self) -> int:
        return self.pairs + self.rejects + self.unfinished_rows


class CheckReport(BaseModel):
    ok: bool
    shards: int
    rows: int
    pairs: int
    # Each has a `file` and a `problem`.
    problems: list[dict[str, str]]
    remedies: list[str]


class ExportSummary(BaseModel):
    output: str
    format: str
    pairs: int
    files: int
    # What to give a trainer or a tool.
    pattern: str


class ReportPaths(TypedDict):
    report: str
    card: str
