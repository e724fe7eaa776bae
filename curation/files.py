"""Paths on this machine or in an object store, and the few operations that differ between the two."""

import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, cast

from pairsift.schemas.errors import PairsiftError, first_line

PathLike = str | os.PathLike[str]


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


def store_of(path: Path) -> tuple[Any, str]:
    """A remote path's fsspec file system, and its name there."""
    remote: Any = path
    return remote.fs, remote.path


def readable(path: Path) -> Path | IO[bytes]:
    """What to hand to pyarrow, which reads local files faster by name."""
    return path.open("rb") if is_remote(path) else path


def read_range(path: Path, offset: int, length: int) -> bytes:
    if is_remote(path):
        store, name = store_of(path)
        return bytes(store.cat_file(name, start=offset, end=offset + length)) if length else b""
    with path.open("rb") as file:
        file.seek(offset, io.SEEK_SET)
        return file.read(length)


def file_sizes(folder: Path) -> dict[str, int]:
    """The files directly in a folder, by name. A store gives a thousand in one request."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if is_remote(folder):
            store, name = store_of(folder)
            entries = store.ls(name, detail=True)
            return {entry["name"].rpartition("/")[2]: entry["size"] for entry in entries if entry["type"] == "file"}
        return {entry.name: entry.stat().st_size for entry in os.scandir(folder) if entry.is_file()}
    return {}


def is_occupied(folder: Path) -> bool:
    return folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir())


def make_folder(folder: Path) -> None:
    if not is_remote(folder):  # a store has no folders, and would make a bucket of a misspelt name
        folder.mkdir(parents=True, exist_ok=True)


def remove_tree(folder: Path) -> None:
    if is_remote(folder):
        store, name = store_of(folder)
        with suppress(FileNotFoundError):
            store.rm(list(store.find(name)) or name)
    else:
        shutil.rmtree(folder, ignore_errors=True)


def flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def copy_file(source: Path, target: Path) -> None:
    """To or from this machine."""
    if is_remote(target):
        store, name = store_of(target)
        store.put_file(str(source), name)
    else:
        with source.open("rb") as reader, target.open("wb") as writer:
            shutil.copyfileobj(reader, writer)


def move_file(source: Path, target: Path) -> None:
    """Readers of `target` see the old file or the new one. In a store the source stays behind."""
    if is_remote(source):
        store, name = store_of(source)
        store.cp_file(name, store_of(target)[1])
    else:
        target.parent.mkdir(exist_ok=True)
        source.replace(target)


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A local file to write, which then appears at `path` whole or not at all."""
    if is_remote(path):
        with TemporaryDirectory(prefix="pairsift-") as scratch:
            yield Path(scratch, path.name)
            copy_file(Path(scratch, path.name), path)
        return
    make_folder(path.parent)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.draft")
    try:
        yield draft
        flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, content: str) -> None:
    with drafting(path) as draft:
        draft.write_bytes(content.encode())


def create_once(path: Path, content: str) -> bool:
    """Write a whole file unless it exists. Of several writers, exactly one succeeds."""
    with suppress(FileExistsError):
        if is_remote(path):
            store, name = store_of(path)
            store.pipe_file(name, content.encode(), mode="create")
            return True
        draft = path.with_name(f".{uuid.uuid4().hex}.draft")
        write_whole(draft, content)
        try:
            os.link(draft, path)
            return True
        finally:
            draft.unlink()
    return False
