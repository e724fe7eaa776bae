"""What can be given as an input."""

from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Any, Protocol, runtime_checkable

from pydantic import BaseModel


@runtime_checkable
class TableInput(Protocol):
    """A pandas or Polars DataFrame, an Arrow table or a DuckDB relation."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class Unused(StrEnum):
    """Why a file in an input became neither a pair nor a reject. docs/inputs.md describes each member."""

    UNLISTED_IMAGE = auto()
    UNREAD_IMAGE = auto()
    CAPTION_FILE = auto()
    LIST = auto()
    ARCHIVE = auto()
    LINK = auto()
    UNREADABLE = auto()
    OUTPUT = auto()
    SYSTEM = auto()
    OTHER = auto()


ADVICE = {
    Unused.UNLISTED_IMAGE: "Images that their folder's list does not name. Add them to it, or give them as a glob.",
    Unused.UNREAD_IMAGE: "Images in a format that is not read. Convert them to JPEG or PNG.",
    Unused.CAPTION_FILE: "Caption files whose image is missing or has another caption. Name each after its image.",
    Unused.LIST: "Files that look like captions or lists. To use one, give it as an input.",
    Unused.ARCHIVE: "Archives. Give a .tar or .zip as an input, and unpack any other.",
    Unused.LINK: "Links that are not followed. Give what they point to as an input.",
    Unused.UNREADABLE: "Folders that cannot be read. Check their permissions.",
    Unused.OUTPUT: "Folders that pairsift wrote. To use one, give it or its tars as an input.",
    Unused.SYSTEM: "Hidden files, thumbnails and recycle bins. To use such a folder, give it as an input.",
    Unused.OTHER: "Files of other kinds. If one is an image, give it an image's extension.",
}
MOST_FILES_NAMED = 1000


class UnusedFiles(BaseModel):
    """The files of one kind. A folder that was skipped counts as one file, and its name ends in a slash."""

    kind: Unused
    count: int
    # At most MOST_FILES_NAMED.
    files: list[str]
    advice: str


def merged(groups: Iterable[UnusedFiles], most: int = MOST_FILES_NAMED) -> list[UnusedFiles]:
    """One group for each kind and advice."""
    total: dict[tuple[Unused, str], UnusedFiles] = {}
    for group in groups:
        own = total.setdefault((group.kind, group.advice), group.model_copy(update={"count": 0, "files": []}))
        own.count += group.count
        own.files += group.files[: most - len(own.files)]
    return sorted(total.values(), key=lambda group: list(Unused).index(group.kind))


class FolderChanges(BaseModel):
    """Rows of input folders that differ from the last run."""

    added: int = 0
    # The image has other content.
    edited: int = 0
    recaptioned: int = 0
    moved: int = 0
    # Rows whose photo is no longer there, and that are still in the dataset.
    gone: int = 0
    pruned: int = 0
