"""Paths on this machine or in an object store, and the few operations that differ between the two."""

import errno
import glob
import hashlib
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from filelock import FileLock

from pairsift.curation.io.scratch import scratch_folder
from pairsift.schemas.base import PathLike
from pairsift.schemas.errors import PairsiftError, first_line

# A range of bytes. A stop of None is the end of the file.
Span = tuple[int, int | None]

_TEMPORARY_FILE = re.compile(r"\..*[0-9a-f]{32}\.draft")
_SPANS_AT_A_TIME, _MOVES_AT_A_TIME, _FLUSHES_AT_A_TIME = 256, 32, 8
_CONDITIONAL_WRITE_TRIES = 6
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


def flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def flushing() -> Iterator[Callable[[Path], None]]:
    """Files that are handed over are on the disk when the block ends. Their writer does not wait for each."""
    with ThreadPoolExecutor(_FLUSHES_AT_A_TIME) as pool:
        flushes: list[Future[None]] = []
        yield lambda path: None if is_remote(path) else flushes.append(pool.submit(flush, path))
        for each in flushes:
            each.result()


def copy_file(source: Path, target: Path) -> None:
    """Between this machine and a store."""
    if is_remote(target):
        filesystem, name = filesystem_of(target)
        filesystem.put_file(str(source), name)
    else:
        filesystem, name = filesystem_of(source)
        filesystem.get_file(name, str(target))


def move_file(source: Path, target: Path) -> None:
    """Readers of `target` see the old file or the new one. In a store the source stays behind."""
    if is_remote(source):
        filesystem, name = filesystem_of(source)
        filesystem.cp_file(name, filesystem_of(target)[1])
    elif is_remote(target):
        copy_file(source, target)
    else:
        target.parent.mkdir(exist_ok=True)
        try:
            source.replace(target)
        except OSError as error:
            if error.errno != errno.EXDEV:  # the target's folder may be a link to another disk
                raise
            with atomic_write(target) as temporary:
                shutil.copyfile(source, temporary)
            source.unlink()


def move_files(moves: Iterable[tuple[Path, Path]]) -> None:
    with ThreadPoolExecutor(_MOVES_AT_A_TIME) as pool:
        for moved in [pool.submit(move_file, *move) for move in moves]:
            moved.result()


@contextmanager
def atomic_write(path: Path, durable: bool = True) -> Iterator[Path]:
    """A local file to write, which then appears at `path` whole or not at all.

    Unless it is `durable`, a power cut may cut it short.
    """
    if is_remote(path):
        with scratch_folder() as scratch:
            yield scratch / path.name
            copy_file(scratch / path.name, path)
        return
    make_folder(path.parent)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.draft")
    try:
        yield temporary
        if durable:
            flush(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def temporary_files_in(folder: Path) -> list[Path]:
    """Unless another run is writing there, these were left by one that was killed."""
    return (
        [] if is_remote(folder) else [path for path in folder.glob(".*.draft") if _TEMPORARY_FILE.fullmatch(path.name)]
    )


def atomic_write_text(path: Path, content: str) -> None:
    with atomic_write(path) as temporary:
        temporary.write_bytes(content.encode())


def create_once(path: Path, content: str) -> bool:
    """Write a whole file unless it exists. Of several writers, exactly one succeeds."""
    if is_remote(path):
        return _create_in_store(path, content)
    temporary = path.with_name(f".{uuid.uuid4().hex}.draft")
    atomic_write_text(temporary, content)
    try:
        os.link(temporary, path)
    except FileExistsError:
        return False
    except OSError:  # exFAT and many network shares have no hard links
        with FileLock(path.parent / ".lock"):
            if path.exists():
                return False
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    return True


def _create_in_store(path: Path, content: str, tries: int = _CONDITIONAL_WRITE_TRIES) -> bool:
    filesystem, name = filesystem_of(path)
    try:
        filesystem.pipe_file(name, content.encode(), mode="create")
    except FileExistsError:
        return False
    except PermissionError:
        raise
    except OSError:  # such as HTTP 409, while another write to that name is under way and may yet fail
        if path.exists():
            return False
        if tries == 1:
            raise
        time.sleep(0.1 * 2 ** (_CONDITIONAL_WRITE_TRIES - tries))
        return _create_in_store(path, content, tries - 1)
    return True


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
