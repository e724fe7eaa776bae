"""Paths on this machine or in an object store, and the few operations that differ between the two."""

import glob
import hashlib
import os
import shutil
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from pairsift.curation.io.scratch import scratch_folder
from pairsift.schemas.base import PathLike
from pairsift.schemas.errors import PairsiftError, first_line

# A range of bytes. A stop of None is the end of the file.
Span = tuple[int, int | None]

_SPANS_AT_A_TIME = 256
# The coarsest file system, FAT, keeps times to this.
_CLOCK_TICK_SECONDS = 2


def location(given: PathLike) -> Path:
    """An s3:// or gs:// address becomes a UPath, which has the methods of a Path."""
    text = str(given) if isinstance(given, str) or is_remote(given) else os.fspath(given)
    if "://" not in text:
        return Path(text).expanduser().absolute()
    scheme = text.partition("://")[0]
    if scheme not in ("s3", "gs"):
        raise PairsiftError(f"Cannot use {text}. Give a path on this machine, or an s3:// or gs:// one.")
    try:
        from upath import UPath

        path = UPath(text.rstrip("/"), use_listings_cache=False)  # other machines write there too
        path.fs  # noqa: B018
    except ImportError as error:
        raise PairsiftError(f"{text} needs pairsift's `{scheme}` extra ({first_line(error)}).") from None
    return cast(Path, path)


def is_remote(path: object) -> bool:
    return hasattr(path, "fs")


def filesystem_of(path: Path) -> tuple[Any, str]:
    """A path's fsspec file system, and its name there."""
    if not is_remote(path):
        import fsspec

        return fsspec.filesystem("file"), str(path.absolute())
    remote: Any = path
    return remote.fs, remote.path


def is_file(path: Path) -> bool:
    """A UPath's own method also says no when the store fails."""
    if not is_remote(path):
        return path.is_file()
    try:
        return stat.S_ISREG(path.stat().st_mode)
    except FileNotFoundError:
        return False


def open_file(path: Path) -> IO[bytes]:
    """For a reader that may want only parts of the file."""
    if not is_remote(path):
        return path.open("rb")
    from pairsift.curation.io.read_ahead import open_remote

    return open_remote(*filesystem_of(path))


@contextmanager
def local_copy(path: Path) -> Iterator[Path]:
    """For a reader that wants all of a file, but more than once or out of order."""
    if not is_remote(path):
        yield path
        return
    with scratch_folder() as scratch:
        copy_file(path, scratch / path.name)
        yield scratch / path.name


def arrow_input(path: Path) -> Path | IO[bytes]:
    """What to hand to pyarrow, which reads local files faster by name."""
    return open_file(path) if is_remote(path) else path


def read_record(path: Path) -> bytes:
    """A small file that another run may be replacing. A UPath's own method fails if that happens as it reads."""
    if not is_remote(path):
        return path.read_bytes()
    filesystem, name = filesystem_of(path)
    return bytes(filesystem.cat_file(name))


def read_range(path: Path, offset: int, length: int) -> bytes:
    filesystem, name = filesystem_of(path)
    return bytes(filesystem.cat_file(name, start=offset, end=offset + length)) if length else b""


def read_spans(path: Path, spans: Sequence[Span], gap: int = 0) -> Iterator[bytes]:
    """Just those bytes. A store is sent many requests at once, and one for spans within `gap` bytes."""
    filesystem, name = filesystem_of(path)
    for first in range(0, len(spans), _SPANS_AT_A_TIME):
        runs: list[list[Span]] = []
        for span in spans[first : first + _SPANS_AT_A_TIME]:
            end = runs[-1][-1][1] if runs else None
            if end is None or not 0 <= span[0] - end <= gap:
                runs.append([])
            runs[-1].append(span)
        starts, stops = [run[0][0] for run in runs], [run[-1][1] for run in runs]
        for run, base, data in zip(runs, starts, filesystem.cat_ranges([name] * len(runs), starts, stops), strict=True):
            if isinstance(data, BaseException):
                raise data
            yield from (data[start - base : None if stop is None else stop - base] for start, stop in run)


def file_sizes(folder: Path) -> dict[str, int]:
    """The files directly in a folder, by name. A store gives a thousand in one request."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if is_remote(folder):
            filesystem, name = filesystem_of(folder)
            entries = filesystem.ls(name, detail=True)
            return {entry["name"].rpartition("/")[2]: entry["size"] for entry in entries if entry["type"] == "file"}
        return dict(_local_sizes(folder))
    return {}


def _local_sizes(folder: Path) -> Iterator[tuple[str, int]]:
    """Every command lists folders. Through fsspec it would start 25 ms later, and list 60% more slowly."""
    for entry in os.scandir(folder):
        with suppress(FileNotFoundError):  # a running job's temporary files come and go
            if entry.is_file():
                yield entry.name, entry.stat().st_size


def is_occupied(folder: Path) -> bool:
    return folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir())


def make_folder(folder: Path) -> None:
    if not is_remote(folder):  # a store has no folders, and would make a bucket of a misspelt name
        folder.mkdir(parents=True, exist_ok=True)


def remove_tree(folder: Path) -> None:
    if is_remote(folder):
        filesystem, name = filesystem_of(folder)
        with suppress(FileNotFoundError):
            filesystem.rm(list(filesystem.find(name)) or name)
    else:
        shutil.rmtree(folder, ignore_errors=True)


def copy_file(source: Path, target: Path) -> None:
    """Between this machine and a store."""
    if is_remote(target):
        filesystem, name = filesystem_of(target)
        filesystem.put_file(str(source), name)
    else:
        filesystem, name = filesystem_of(source)
        filesystem.get_file(name, str(target))


def expand(given: str) -> list[Path]:
    if "://" in given:
        path = location(given)
        filesystem, pattern = filesystem_of(path)
        matches = (
            [path]
            if path.exists()
            else [location(filesystem.unstrip_protocol(name)) for name in filesystem.glob(pattern)]
        )
    else:
        path = Path(given).expanduser()
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        raise PairsiftError(f"{given} does not exist. Check the path.")
    return matches


def stamp_of(path: Path) -> str | None:
    """A hash that changes when the file does, found without reading it. None if it may still be changing."""
    if is_remote(path):
        filesystem, name = filesystem_of(path)
        facts = filesystem.info(name)
        state: object = facts.get("ETag") or facts["etag"]
    else:
        status = path.stat()
        if time.time() < status.st_ctime + _CLOCK_TICK_SECONDS:
            return None
        state = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return hashlib.sha256(os.fsencode(f"{path.resolve()} {state}")).hexdigest()[:32]


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
