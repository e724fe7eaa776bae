"""What every kind of input offers to the planner."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from io import BufferedReader
from pathlib import Path
from typing import cast

import pyarrow as pa

from pairsift.curation.io.files import open_file
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.inputs import UnusedFiles
from pairsift.schemas.manifest import InputKind


class NotAList(PairsiftError):
    """The file can be read, but it does not name images. In a folder of photos that is no fault."""


class Source(ABC):
    """One input, opened and checked. Making one raises if it cannot be used."""

    kind: InputKind
    has_captions = True
    is_photo_folder = False

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.columns: dict[str, str | None] = {}
        # Those of `columns` that the user chose.
        self.named_roles: list[str] = []
        self.numeric_text_columns: list[str] = []
        # For the summary. An archive knows its unused files once its tables have been read.
        self.unused: list[UnusedFiles] = []
        # The unused files of the folder in which this input was found.
        self.beside: list[UnusedFiles] = []
        self.notes: list[str] = []

    @cached_property
    def location(self) -> Path:
        """The file that holds the images, or the folder that their paths start from."""
        return self.path.resolve()

    @cached_property
    def stamp(self) -> str | None:
        """While this stays the same, so does the fingerprint."""
        return None

    def first_rows(self) -> pa.Table:
        """Enough to check a condition or a column's name."""
        return next(self.tables())[:1000]

    @abstractmethod
    def tables(self) -> Iterator[pa.Table]:
        """The rows in order: some of the plan's columns, and the `source_` ones."""

    @cached_property
    def fingerprint(self) -> str:
        with open_file(self.path) as file:
            return hashlib.file_digest(cast(BufferedReader, file), "sha256").hexdigest()
