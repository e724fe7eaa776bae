"""The account of an input's files that became no row."""

from collections import defaultdict

from pairsift.curation.sources.file_kinds import (
    ARCHIVE_SUFFIXES,
    CAPTION_SUFFIXES,
    COMPRESSED_SUFFIXES,
    IMAGE_SUFFIXES,
    UNREAD_IMAGE_SUFFIXES,
    UNREAD_TABLE_SUFFIXES,
    is_list,
    split_suffix,
    storable,
)
from pairsift.schemas.inputs import ADVICE, MOST_FILES_NAMED, Unused, UnusedFiles


class UnusedLog:
    def __init__(self, label: str) -> None:
        """`label` is put before each name."""
        self._label, self._names = label, defaultdict[tuple[Unused, str], list[str]](list)

    def add(self, name: str, kind: Unused | None = None, why: str = "") -> None:
        """Without a `kind`, the file's name decides."""
        self._names[kind or _kind_of(name), why].append(name)

    def groups(self) -> list[UnusedFiles]:
        return [
            UnusedFiles(
                kind=kind,
                count=len(names),
                files=[storable(self._label + name) for name in sorted(names)[:MOST_FILES_NAMED]],
                advice=storable(f"{ADVICE[kind]} {why}".strip()),
            )
            for (kind, why), names in self._names.items()
        ]


def _kind_of(name: str) -> Unused:
    suffix = split_suffix(name)[1]
    if suffix in IMAGE_SUFFIXES:
        return Unused.UNLISTED_IMAGE
    if suffix in UNREAD_IMAGE_SUFFIXES:
        return Unused.UNREAD_IMAGE
    if suffix in CAPTION_SUFFIXES:
        return Unused.CAPTION_FILE
    if is_list(name) or suffix in UNREAD_TABLE_SUFFIXES:
        return Unused.LIST
    return Unused.ARCHIVE if suffix in (*ARCHIVE_SUFFIXES, *COMPRESSED_SUFFIXES) else Unused.OTHER
