"""The options and results of the commands that work on a finished dataset."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import BaseModel, BeforeValidator, Field, field_validator, model_validator

from pairsift.schemas.base import Accepts, Column, ConditionList, Conditions, Location, Locations, Options, all_of
from pairsift.schemas.gallery_options import QueryModelOptions
from pairsift.schemas.options import MODEL_NAMES, ModelOptions, RunOptions


class EmbedOptions(RunOptions, ModelOptions):
    model: str = Field(description=f"The new open_clip model: {MODEL_NAMES}.")


_WHERE = "Keep only pairs that meet an SQL condition, such as 'width > 200'. Several all apply."
_Cosine = Annotated[
    float | None,
    Field(gt=0, le=1, description="Count images as near-copies from this cosine alone. 1 finds only identical files."),
]


def _caps(given: object) -> object:
    if isinstance(given, dict):
        return [f"{name}={most}" for name, most in given.items()]
    return [given] if isinstance(given, str) else given


class SelectOptions(RunOptions, QueryModelOptions):
    where: ConditionList = Field([], description=_WHERE)
    threshold: float | None = Field(None, ge=-1, le=1, description="Keep only pairs with at least this CLIP score.")
    top_fraction: float | None = Field(
        None, gt=0, le=1, description="Keep only this share of all the dataset's pairs: the highest in --by."
    )
    by: Column = Field(
        "similarity", description="The column or SQL expression that ranks pairs for a top fraction or a cap."
    )
    exclude: Locations = Field(
        [], description="Drop copies and near-copies of another dataset's images, such as a test set's."
    )
    dedup: bool = Field(
        False, description="Of each group of copies and near-copies, keep only the largest uncropped image."
    )
    cosine: _Cosine = None
    cap_per: Annotated[
        list[str], BeforeValidator(_caps), Accepts(Mapping[str, int] | str | Sequence[str], "COLUMN=N")
    ] = Field(
        [], description="Keep at most the N best pairs for each value of a column, as in host=1000 or caption=10."
    )
    sample: float | None = Field(
        None, gt=0, description="Keep a random sample of the pairs that are left: this many, or this share if below 1."
    )
    seed: int = Field(0, ge=0, description="The random seed of the sample.")
    dry_run: bool = Field(False, description="Write nothing, and show what each rule drops, alone and in turn.")

    @property
    def caps(self) -> dict[str, int]:
        return {cap.rpartition("=")[0].strip(): int(cap.rpartition("=")[2]) for cap in self.cap_per}

    @field_validator("cap_per")
    @classmethod
    def _are_caps(cls, caps: list[str]) -> list[str]:
        if not all(re.fullmatch(r"(?s).*\S.*= *[1-9]\d*", cap) for cap in caps):
            raise ValueError("write it as COLUMN=N, with a whole number from 1")
        return caps

    def rules(self) -> dict[str, Any]:
        own = set(SelectOptions.model_fields) - set(RunOptions.model_fields) - set(ModelOptions.model_fields)
        rules = self.model_dump(mode="json", include=own - {"dry_run"}, exclude_defaults=True)
        return rules | {"where": all_of(self.where)} if self.where else rules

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
        if not self.rules().keys() - {"seed", "cosine", "by"}:
            raise ValueError("Give --where, --threshold, --top-fraction, --exclude, --dedup, --cap-per or --sample.")
        if "by" in self.rules() and not (self.top_fraction or self.cap_per):
            raise ValueError("--by is used only with --top-fraction or --cap-per.")
        return self


class SplitOptions(RunOptions):
    val: float = Field(0.05, ge=0, lt=1, description="The share of the pairs for validation.")
    test: float = Field(0, ge=0, lt=1, description="The share of the pairs for testing.")
    cosine: _Cosine = None
    seed: int = Field(0, ge=0, description="The random seed of the split.")

    @model_validator(mode="after")
    def _leaves_some_for_each(self) -> Self:
        if not 0 < self.val + self.test < 1:
            raise ValueError("--val and --test must add up to more than 0 and less than 1.")
        return self


class RemoveOptions(RunOptions):
    yes: bool = Field(False, description="Remove the rows without asking first.")
    only_listed: bool = Field(False, description="Keep other rows that have the same image as a listed row.")


class ExportOptions(RunOptions, QueryModelOptions):
    format: Literal["webdataset", "parquet", "datacomp", "clip-retrieval", "negatives"] = Field(
        "webdataset",
        description="Training tars, Parquet with images, a DataComp subset, clip-retrieval's files or hard negatives.",
    )
    where: Conditions = Field(None, description=_WHERE.replace("Keep", "Export"))
    caption: Column | None = Field(
        None, description="A column or SQL expression to export as the caption. Where it is null, the original stays."
    )
    shard_size: int = Field(10_000, ge=1, description="The largest number of samples in a tar or a Parquet file.")
    seed: int = Field(0, ge=0, description="The random seed of the shuffle.")
    negatives: int = Field(
        5, ge=1, le=200, description="The number of hard negative captions, and of images, for each pair."
    )
    positives: Location | None = Field(
        None, description="Labels with further true pairs, which are then never used as negatives."
    )


class ReportOptions(Options):
    thumbnails: bool = Field(
        False, description="Show sample images for each range of scores. Only an nsfw column keeps unsafe ones out."
    )


class RuleEffect(BaseModel):
    rule: str
    # The pairs that it would drop if it were the only rule, and those that it drops after the rules before it.
    alone: int
    in_turn: int
    left: int


class SelectionPreview(BaseModel):
    """What `select` would do."""

    pairs: int
    kept: int
    rules: list[RuleEffect]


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
    # With `caption`, the pairs that had no new one.
    original_captions: int = 0
    # Added columns that have no value yet for some of the dataset's pairs, and were exported with nulls there.
    incomplete_columns: list[str] = []


class ReportPaths(TypedDict):
    report: str
    card: str
