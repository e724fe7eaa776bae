"""The options of `extract`, its record and its summary."""

from collections import Counter
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, Field

from pairsift.schemas.base import Location
from pairsift.schemas.options import CaptionOptions, RunOptions

LISTS_VERSION = 1
LIST = pa.schema(dict.fromkeys(("url", "caption", "page_url"), pa.string()))
_MOST_FILES_NAMED = 20


class ExtractOptions(RunOptions, CaptionOptions):
    root: Location | None = Field(
        None, description="The folder or address that the paths in a wat.paths.gz start from, such as s3://commoncrawl."
    )

    def identity(self) -> dict[str, Any]:
        """The settings that may not change between runs on one folder."""
        return self.model_dump(mode="json", include=set(CaptionOptions.model_fields) - {"recipe"})


class Counts(BaseModel):
    files: int = 0
    # The damaged ones too.
    records: int = 0
    damaged_records: int = 0
    # The first few.
    damaged_files: list[str] = []
    kept: int = 0
    rejects: Counter[str] = Field(default_factory=Counter)

    def __add__(self, other: Counts) -> Counts:
        total = Counts(**{name: getattr(self, name) + getattr(other, name) for name in Counts.model_fields})
        del total.damaged_files[_MOST_FILES_NAMED:]
        return total


class ExtractRecord(BaseModel):
    format_version: int = LISTS_VERSION
    settings: dict[str, Any]
    # The ids of the crawl files whose pairs are in the lists.
    files: list[str] = []
    lists: int = 0
    counts: Counts = Counts()


class ExtractSummary(Counts):
    """The counts are of the whole folder, over all runs. Each image found is in `kept` or in `rejects`."""

    output: str
    lists: int
    # The crawl files that this run added.
    new_files: int
    seconds: float

    @property
    def problem(self) -> str | None:
        return None if self.kept else "No pair was found that passes the filters, so no list was written."
