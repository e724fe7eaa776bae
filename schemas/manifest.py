"""The JSON records of an output folder."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator

from pairsift.schemas.inputs import UnusedFiles

FORMAT_VERSION = 1
KEPT = "kept"

# Where an input's image bytes are.
InputKind = Literal["urls", "files", "tar", "zip", "parquet", "embeddings"]


StepCommand = Literal["select", "embed", "split", "merge"]


class ModelRecord(BaseModel):
    name: str
    revision: str | None
    weights_sha256: str
    config: dict[str, Any]
    preprocessing: dict[str, Any]

    def same_as(self, other: ModelRecord) -> bool:
        """Whether both give the same embeddings, whatever they are called."""
        meaning = {"weights_sha256", "config", "preprocessing"}
        return self.model_dump(include=meaning) == other.model_dump(include=meaning)


class InputRecord(BaseModel):
    name: str
    kind: InputKind
    fingerprint: str
    columns: dict[str, str | None]
    numeric_text_columns: list[str] = []
    rows: int = 0
    # Half-open ranges of shard numbers. A folder that has grown has several.
    shard_ranges: list[tuple[int, int]] = []

    # For a list, a hash of its place, size and times when it had that fingerprint.
    stamp: str | None = None
    # For a folder that the dataset follows, a hash of where it last was.
    address: str | None = None
    # Whether its rows' `url` starts from the folder that `name` names.
    is_root: bool = False
    uncaptioned: int = 0
    # An archive's, with only the first few names.
    unused: list[UnusedFiles] = []

    def shards(self) -> Iterator[int]:
        for start, stop in self.shard_ranges:
            yield from range(start, stop)


class Step(BaseModel):
    """One command that made a dataset from another."""

    command: StepCommand
    options: dict[str, Any]
    parent: str
    parent_digest: str
    parent_model: str
    parent_threshold: float | None
    # How each dataset in `options["exclude"]` was made, and each that was merged.
    excluded: dict[str, Manifest] = {}
    merged: dict[str, Manifest] = {}
    # By the name of the parent or a merged dataset, the commands that added its columns.
    column_commands: dict[str, list[list[str]]] = {}


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    kind: Literal["dataset", "imported", "derived", "download"]
    model: ModelRecord | None = None
    threshold: float | None = None
    settings: dict[str, Any]
    # Options that a later run may change, but without which some rows would not have come out as they did.
    run_options: dict[str, Any] = {}
    inputs: list[InputRecord] = []
    shards: int = 0
    steps: list[Step] = []
    # The `source_` columns of all inputs: an Arrow IPC schema in base64.
    source_schema: str = ""


class StoredFile(BaseModel):
    bytes: int
    sha256: str


class Commit(BaseModel):
    shard: int
    generation: int
    attempt: str = Field(pattern=r"^[\w-]+$")
    # Paths from the output folder, in the order in which they are published.
    files: dict[str, StoredFile]
    counts: dict[str, int]
    threshold: float | None
    # Whether every score in the shard was computed in float32.
    exact: bool
    seconds: dict[str, float]

    @field_validator("files")
    @classmethod
    def _stay_in_folder(cls, files: dict[str, StoredFile]) -> dict[str, StoredFile]:
        # Datasets are passed around, and publishing moves and deletes the files named here.
        if any(name.startswith("/") or ".." in PurePosixPath(name).parts for name in files):
            raise ValueError("a file lies outside the folder")
        return files
