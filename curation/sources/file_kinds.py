"""What a file's name says that it is."""

import os

from pairsift.curation.io.arrow_files import ARROW_SUFFIXES
from pairsift.curation.io.workbooks import WORKBOOK_SUFFIXES

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".gif", ".avif", ".bmp", ".tif", ".tiff"}
    | {".heic", ".heif", ".hif"}
)
# Where an image has both, as kohya's scripts leave them, the .txt holds tags.
CAPTION_SUFFIXES = (".caption", ".txt")
SIDECAR_SUFFIXES = (*CAPTION_SUFFIXES, ".json")
LIST_SUFFIXES = {
    ".parquet",
    ".csv",
    ".tsv",
    ".jsonl",
    ".ndjson",
    ".json",
    ".token",
    *ARROW_SUFFIXES,
    *WORKBOOK_SUFFIXES,
}
ARCHIVE_SUFFIXES = (".tar", ".zip")
COMPRESSED_SUFFIXES = {".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar"}
UNREAD_TABLE_SUFFIXES = {".xls", ".ods", ".numbers"}
UNREAD_IMAGE_SUFFIXES = {
    ".svg",
    ".psd",
    ".jxl",
    ".jp2",
    ".ico",
    ".dng",
    ".cr2",
    ".cr3",
    ".nef",
    ".arw",
    ".raf",
    ".orf",
    ".rw2",
}
# Thumbnails, deleted files and snapshots of Synology, QNAP, Windows and macOS.
_SYSTEM_NAMES = {
    *("@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb", "@transcode"),
    *("$recycle.bin", "recycler", "system volume information", "thumbs.db", "desktop.ini"),
    *("__macosx", "network trash folder", "lost+found"),
}


def split_suffix(name: str) -> tuple[str, str]:
    """A path without its last extension, and that extension in lower case."""
    stem, dot, suffix = name.rpartition(".")
    return (name, "") if not dot or "/" in suffix else (stem, f".{suffix.lower()}")


def is_image(name: str) -> bool:
    return split_suffix(name)[1] in IMAGE_SUFFIXES


def is_list(name: str) -> bool:
    return split_suffix(name.lower().removesuffix(".gz"))[1] in LIST_SUFFIXES


def is_system_name(part: str) -> bool:
    """For one part of a path. `~$` starts the name of Excel's lock file."""
    return (part.startswith((".", "~$")) and part != "..") or part.lower() in _SYSTEM_NAMES


def storable(name: str) -> str:
    """A file's name need not be UTF-8, and a stored one must."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")
