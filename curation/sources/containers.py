"""Folders, tars and zips, each as the same thing: files with names."""

import io
import os
import posixpath
import stat
import tarfile
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Self

from pairsift.curation.io.files import filesystem_of, is_remote
from pairsift.curation.io.scratch import scratch_folder
from pairsift.curation.io.storage_faults import stopping_at_faults
from pairsift.curation.sources.file_kinds import is_system_name
from pairsift.curation.sources.json_lists import MAX_OBJECT_BYTES
from pairsift.curation.sources.local_files import file_within
from pairsift.curation.sources.pairing import File, pair_files
from pairsift.schemas.inputs import Unused
from pairsift.schemas.reasons import Rejected

# Only the top level of what pairsift wrote has one of these.
_OUTPUT_SIGNS = {".pairsift", ".pairsift-claim"}


class Container(ABC):
    # In the order in which they are stored. Names may repeat in an archive.
    files: list[File]
    # What was left out while listing.
    skipped: list[tuple[str, Unused]]
    # An archive's hidden files, which a list may still name.
    hidden: Sequence[File] = ()
    # The folder that the names of the top-level files start with.
    top = ""
    # Where a folder's names start from.
    root = Path()

    @abstractmethod
    def read(self, file: File, most: int) -> bytes: ...

    @contextmanager
    def as_path(self, file: File) -> Iterator[Path]:
        with scratch_folder() as scratch:
            if len(content := self.read(file, MAX_OBJECT_BYTES + 1)) > MAX_OBJECT_BYTES:
                raise OSError(f"it is over {MAX_OBJECT_BYTES:,} bytes")
            (path := scratch / file.name.rpartition("/")[2]).write_bytes(content)
            yield path

    def _take(self, members: Iterable[File]) -> None:
        self.files, self.skipped, self.hidden = [], [], (hidden := list[File]())
        for file in members:
            if any(map(is_system_name, file.name.split("/"))):
                self.skipped.append((file.name, Unused.SYSTEM))
                hidden += [file] if file.offset is not None else []
            elif file.offset is None:
                self.skipped.append((file.name, Unused.LINK))
            else:
                self.files.append(file)


class Tar(Container):
    def __init__(self, file: IO[bytes], most: int | None = None, may_be_cut: bool = False) -> None:
        """With `most`, only the first members are listed."""
        self._file = file
        members: list[tarfile.TarInfo] = []
        with suppress(*[tarfile.ReadError] * may_be_cut), tarfile.open(None, "r:", file) as archive:
            members.extend(islice(archive, most))
            file.seek(archive.offset)
            if len(members) != most and file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it is cut short or damaged")  # tarfile would just stop early
        self._take(self._with_links_followed(members))

    def read(self, file: File, most: int) -> bytes:
        self._file.seek(file.offset or 0)
        return self._file.read(min(most, file.size))

    @staticmethod
    def _with_links_followed(members: list[tarfile.TarInfo]) -> Iterator[File]:
        plain = {posixpath.normpath(each.name): each for each in members if each.isfile() and not each.issparse()}
        for member in (member for member in members if not member.isdir()):
            name, content = (
                member.name.removeprefix("./"),
                member if member.isfile() and not member.issparse() else None,
            )
            if member.islnk() or member.issym():
                start = posixpath.dirname(name) if member.issym() else ""
                content = plain.get(posixpath.normpath(posixpath.join(start, member.linkname)))
            yield File(name, content.size, content.offset_data) if content else File(name, 0)


class Zip(Container):
    def __init__(self, file: IO[bytes]) -> None:
        self._archive = zipfile.ZipFile(file)
        self._members = {member.header_offset: member for member in self._archive.infolist() if not member.is_dir()}
        self._take(map(self._file_of, self._members.values()))

    def read(self, file: File, most: int) -> bytes:
        if file.problem:
            raise OSError(file.problem)
        with self._archive.open(self._members[file.offset or 0]) as opened:
            return opened.read(most)

    @staticmethod
    def _file_of(member: zipfile.ZipInfo) -> File:
        name = member.filename.replace("\\", "/").removeprefix("./")
        if stat.S_ISLNK(member.external_attr >> 16):
            return File(name, 0)
        is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) and not member.flag_bits & 1
        problem = None if is_plain else "it is encrypted or has an unusual compression; unpack the zip"
        return File(name, member.compress_size, member.header_offset, problem=problem)


class Folder(Container):
    """Names start from `root`, which is the folder itself unless --root names one above it."""

    def __init__(self, path: Path, root: Path | None) -> None:
        self.path, self.root = path, (root or path).resolve()
        self.files, self.skipped = [], []
        self.is_under_root = path.resolve().is_relative_to(self.root)
        self.root = self.root if self.is_under_root else path.resolve()
        self.top = f"{path.resolve().relative_to(self.root).as_posix()}/".removeprefix("./")

    def walk(self, output: Path | None, with_downloads: bool) -> Self:
        """List everything but datasets and `output`. Other folders that pairsift wrote count only `with_downloads`."""
        self.files, self.skipped, waiting = [], [], [self.top]
        while waiting:
            try:
                entries = list(_entries(self.root / (name := waiting.pop()), name))
            except PermissionError:
                self.skipped.append((name, Unused.UNREADABLE))
                continue
            parts = {entry.name.removeprefix(name).rstrip("/") for entry in entries}
            if name != self.top and (is_dataset(parts) or (parts & _OUTPUT_SIGNS and not with_downloads)):
                self.skipped.append((name, Unused.OUTPUT))
                continue
            for entry in entries:
                if output and entry.name.endswith("/") and self.root / entry.name == output:
                    continue
                if is_system_name(entry.name.removeprefix(name).rstrip("/")):
                    self.skipped.append((entry.name, Unused.SYSTEM))
                elif not entry.name.endswith("/"):
                    self.files.append(entry)
                elif entry.problem:
                    self.skipped.append((entry.name, Unused.LINK))
                else:
                    waiting.append(entry.name)
        self.files.sort(key=lambda file: file.name)
        return self

    def only(self, images: Sequence[Path]) -> Self:
        """Just those images, and the files beside them that may be their captions."""
        names = {self.top + image.relative_to(self.path).as_posix() for image in images}
        parents = {"".join(name.rpartition("/")[:2]) for name in names}
        beside = [entry for parent in parents for entry in _entries(self.root / parent, parent)]
        beside = sorted(  # their folders may be links
            (
                entry._replace(is_plain=False)
                for entry in beside
                if entry.name in names or not is_system_name(posixpath.basename(entry.name))
            ),
            key=lambda file: file.name,
        )
        samples = (sample for sample in pair_files(beside).samples if sample.image and sample.image.name in names)
        self.files = sorted({file for sample in samples for file in sample.files}, key=lambda file: file.name)
        return self

    def read(self, file: File, most: int) -> bytes:
        # Checking the path again would double the time to read many small captions.
        opened = io.FileIO(f"{self.root}/{file.name}") if file.is_plain else self._path_of(file).open("rb")
        with opened:
            return opened.read(min(most, file.size))

    @contextmanager
    def as_path(self, file: File) -> Iterator[Path]:
        yield self._path_of(file)

    def _path_of(self, file: File) -> Path:
        try:
            return file_within(self.root, file.name)
        except Rejected as problem:
            raise FileNotFoundError(problem.detail) from None


def is_dataset(names: Collection[str]) -> bool:
    """By the names in a folder."""
    return "manifest.json" in names and ("plan" in names or "commits" in names)


def _entries(folder: Path, prefix: str) -> Iterator[File]:
    """A folder's name ends in a slash, and a link to a folder has a problem."""
    if is_remote(folder):
        filesystem, own = filesystem_of(folder)
        for found in (
            found for found in filesystem.ls(own, detail=True) if found["name"].rstrip("/") != own.rstrip("/")
        ):
            name = prefix + found["name"].rstrip("/").rpartition("/")[2] + "/" * (found["type"] == "directory")
            yield File(name, found["size"], modified=found.get("ETag") or found.get("generation"))
        return
    for entry in os.scandir(folder):
        try:
            with stopping_at_faults(folder, entry.name):
                status = entry.stat()
        except OSError:
            yield File(prefix + entry.name, 0)  # such as a broken link
            continue
        if stat.S_ISDIR(status.st_mode):
            yield File(f"{prefix}{entry.name}/", 0, problem="a link" if entry.is_symlink() else None)
        else:
            yield File(
                prefix + entry.name, status.st_size, None, status.st_mtime_ns, entry.is_file(follow_symlinks=False)
            )
