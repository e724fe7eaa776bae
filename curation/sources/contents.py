"""What a folder or an archive holds: lists that describe its images, samples, and files that are not used."""

import posixpath
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from pydantic_core import from_json

from pairsift.curation.io.errors import reading
from pairsift.curation.io.storage_faults import StorageFault, stopping_at_faults
from pairsift.curation.io.tables import concatenated, with_columns
from pairsift.curation.io.workbooks import WORKBOOK_SUFFIXES
from pairsift.curation.sources.columns import CAPTION_NAMES, NO_COLUMN, PROBLEM, find_column, plain_name
from pairsift.curation.sources.containers import Container, Folder
from pairsift.curation.sources.file_kinds import (
    IMAGE_SUFFIXES,
    SIDECAR_SUFFIXES,
    is_image,
    is_list,
    split_suffix,
    storable,
)
from pairsift.curation.sources.list_formats import open_list
from pairsift.curation.sources.lists import ListSource, find_start, with_relative_paths
from pairsift.curation.sources.pairing import File, Sample, folded_name, pair_files
from pairsift.curation.sources.source import NotAList
from pairsift.curation.sources.unused import UnusedLog
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.inputs import Unused
from pairsift.schemas.options import InputOptions

MAX_CAPTION_BYTES = 1_000_000
_SIGN_OF_A_LIST = re.compile("|".join(map(re.escape, [*IMAGE_SUFFIXES, '"caption"'])).encode(), re.IGNORECASE)
_LOCATION = re.compile(r"(?i)geo|gps|exif|location|coordinat|latitude|longitude|\b(lat|lon|lng)\b")
_MOST_REASONS = 10


class _TooLarge(Exception):
    pass


class ListedRows(NamedTuple):
    source: ListSource
    # Under the plan's names. Each `url` is a name in the container, whether or not there is such a file.
    rows: pa.Table


class Contents:
    """A list decides which images in its own folder and below become rows. Any other image is a sample."""

    def __init__(self, container: Container, label: str, options: InputOptions, need_caption: bool) -> None:
        self._container, self._label, self._options, self._need_caption = container, label, options, need_caption
        self.lists: list[ListedRows] = []
        self.unused = UnusedLog(label)
        self._scopes: list[str] = []
        self._reasons_given = 0
        self._read()

    def record_of(self, sample: Sample) -> dict[str, Any]:
        """A sample's JSON, with its caption under `caption`."""
        if problem := sample.problem or next((file.problem for file in sample.files if file.problem), None):
            return {PROBLEM: problem}
        if sample.image and storable(sample.image.name) != sample.image.name:
            return {PROBLEM: "the file's name is not UTF-8; rename it"}
        record: Any = {}
        try:
            if file := sample.record:
                record = from_json(self._text_of(file))
                record = record if isinstance(record, dict) else {"json": record}
            text = self._text_of(file).strip() if (file := sample.caption) else None
        except _TooLarge as error:
            return {PROBLEM: str(error)}
        except OSError, ValueError:
            return {PROBLEM: f"cannot read {storable(file.name if file else '')} as UTF-8 text or JSON"}
        return self._with_caption(record, text, posixpath.basename(sample.image.name) if sample.image else "")

    def _text_of(self, file: File) -> str:
        if len(content := self._first_bytes(file)) > MAX_CAPTION_BYTES:
            raise _TooLarge(f"{storable(file.name)} is over {MAX_CAPTION_BYTES:,} bytes")
        return content.decode("utf-8-sig").replace("\r\n", "\n")

    def _first_bytes(self, file: File) -> bytes:
        with stopping_at_faults(self._container.root, file.name):
            return self._container.read(file, MAX_CAPTION_BYTES + 1)

    def _with_caption(self, record: dict[str, Any], text: str | None, image_name: str) -> dict[str, Any]:
        wanted = self._options.caption_col
        if (wanted or "").lower() == NO_COLUMN:
            return record if text is None else record | {"txt": text}
        if record:
            # Google Takeout gives a file's name as its title.
            filled = [key for key, value in record.items() if value and value != image_name]
            key = find_column(filled, [wanted] if wanted else CAPTION_NAMES if text is None else ())
            text = record.pop(key) if key else text
        return {key: value for key, value in record.items() if plain_name(key) != "caption"} | {"caption": text}

    def _read(self) -> None:
        files = self._container.files
        samples, orphans, outranked = pair_files(files)
        in_samples = {file.name for sample in samples for file in sample.files}.union(file.name for file in outranked)
        others = [file for file in files if file.name not in in_samples]
        lists = {file.name for file in others if self._take_list(file)}
        named = {name for listed in self.lists for name in listed.rows["url"].to_pylist()}
        self.samples: list[Sample] = []
        left_out = [*outranked]
        for sample in samples:
            if sample.image and (sample.image.name in named or sample.image.name.startswith(tuple(self._scopes))):
                left_out += sample.files
            else:
                self.samples.append(sample)
        self.samples += self._without_images([file for file in orphans if file.name not in lists])
        used = {file.name for sample in self.samples for file in sample.files} | named | lists
        for file in dict.fromkeys([*left_out, *others]):
            if file.name not in used:
                self.unused.add(file.name)
        for name, kind in self._container.skipped:
            if name not in named:
                self.unused.add(name, kind)

    def _without_images(self, orphans: list[File]) -> Iterable[Sample]:
        """Where no image has a sidecar of its kind, a text or JSON file is only a note."""
        has_texts, has_records = (any(getattr(each, kind) for each in self.samples) for kind in ("caption", "record"))
        samples: dict[str, Sample] = {}
        for file in orphans:
            key, suffix = split_suffix(file.name)
            if suffix == ".json" and has_records:
                samples.setdefault(key, Sample(key, None)).record = file
            elif suffix != ".json" and has_texts:
                samples.setdefault(key, Sample(key, None)).caption = file
        return samples.values()

    def _take_list(self, file: File) -> bool:
        """Whether the file is a list. One that cannot be used is logged, unless it is plainly meant for the images."""
        stem, suffix = split_suffix(file.name)
        if not is_list(file.name) and suffix != ".txt":
            return False
        is_prominent = (
            posixpath.basename(stem).lower() == "metadata" or "/" not in file.name[len(self._container.top) :]
        )
        is_meant = is_prominent and suffix not in (*SIDECAR_SUFFIXES, *WORKBOOK_SUFFIXES)  # those have many other uses
        path = Path(file.name)
        try:
            if suffix in SIDECAR_SUFFIXES and not _SIGN_OF_A_LIST.search(self._first_bytes(file)):
                return False
            if ".lemma." in file.name:  # Flickr8k has all its captions a second time
                raise NotAList("Its captions are lemmatised.")
            root = self._container.root
            with self._container.as_path(file) as path, reading(path), stopping_at_faults(root, file.name):
                self._add_list(file, path, is_meant)
        except StorageFault:
            raise
        except (PairsiftError, OSError) as error:
            why = str(error).replace(str(path), self._label + file.name)
            if is_meant and not isinstance(error, NotAList):
                raise PairsiftError(why) from None
            self._reasons_given += 1
            self.unused.add(file.name, Unused.LIST, why if self._reasons_given <= _MOST_REASONS else "")
        return True

    def _add_list(self, file: File, path: Path, is_meant: bool) -> None:
        source = open_list(path, file.name, self._options, self._need_caption or not is_meant, has_images_beside=True)
        if source.kind != "files":
            raise (PairsiftError if is_meant else NotAList)(
                f"{self._label or 'The input'} holds both images and {file.name}, a list of URLs. "
                "Give only the list as the input, or only the images as a glob such as 'photos/**/*.jpg'."
            )
        folder = "".join(file.name.rpartition("/")[:2])
        root = self._container.root if self._options.root and isinstance(self._container, Folder) else None
        rows = concatenated([with_relative_paths(table, root or path.parent.resolve()) for table in source.rows()])
        paths = rows["url"].to_pylist()
        start = "" if root else self._start_of(paths, folder, path)
        if start is None:
            raise NotAList(f"{path} names none of the images here.")
        names = [each and (self._find(start, each) or posixpath.join(start, each)) for each in paths]
        self.lists.append(ListedRows(source, with_columns(rows, url=pa.array(names, pa.string()))))
        self._scopes.append(folder)

    def _start_of(self, paths: list[str | None], folder: str, label: Path) -> str | None:
        """The folder that a list's paths start from: its own, or else one below it, or else one beside it."""
        above = "".join(folder.rstrip("/").rpartition("/")[:2])
        groups = (
            [folder],
            (each for each in self._folders if each.startswith(folder)),
            (each for each in self._folders if each.startswith(above)),
        )
        return find_start(paths, groups, lambda start, path: bool(self._find(start, path)), label)

    def _find(self, start: str, path: str) -> str | None:
        name = posixpath.normpath(posixpath.join(start, path))
        return name if name in self._names else self._by_folded_name.get(folded_name(name))

    @cached_property
    def _names(self) -> set[str]:
        return {file.name for file in self._container.files if storable(file.name) == file.name}

    @cached_property
    def _by_folded_name(self) -> dict[str, str | None]:
        """An image also goes by its name without the extension. None stands for a name that several files share."""
        names: dict[str, str | None] = {}
        for name in self._names:
            for key in map(folded_name, (name, split_suffix(name)[0]) if is_image(name) else (name,)):
                names[key] = None if key in names else name
        return names

    @cached_property
    def _folders(self) -> list[str]:
        deepest = {name.rpartition("/")[0] for name in self._names if is_image(name)}
        return sorted(
            {"", *(f"{name}/"[: end.end()] for name in deepest if name for end in re.finditer("/", f"{name}/"))}
        )


def as_photo_record(record: dict[str, Any]) -> dict[str, Any]:
    """The JSON beside someone's own photo, less where it was taken."""
    if "status" in record:  # a downloader's, whose checksum is of the image before it was resized
        record = {key: value for key, value in record.items() if key != "sha256"}
    return {
        key: value
        for key, value in record.items()
        if key == "caption" or not _LOCATION.search(f"{key} {_keys_in(value)}")
    }


def _keys_in(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key} {_keys_in(inner)}" for key, inner in value.items())
    return " ".join(map(_keys_in, value)) if isinstance(value, list) else ""
