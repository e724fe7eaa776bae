"""An index's files: index/NAME.json names a build folder, and replacing that record publishes the build."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import faiss
import pyarrow as pa

from pairsift.curation.index.codec import Codec, CodeIndex
from pairsift.curation.index.items import MappedRows
from pairsift.curation.index.reports import BUILD_NAME
from pairsift.curation.index.vectors import StackedVectors, mapped, mapped_vectors
from pairsift.curation.io.atomic import atomic_write, atomic_write_text, move_file
from pairsift.curation.io.files import checksum, copy_file, file_sizes, is_remote, local_copy, remove_tree
from pairsift.curation.store.index_cache import local_index_folder
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.index import IndexReport

# Row n of a part's vectors, items and codes is one item. Each file of lists has the codes of some of the clusters.
VECTORS, ITEMS, CODES, LISTS = "vectors.f16", "items.arrow", "codes.u8", "index.faiss"
CODEC, BANK = "codec.npz", "bank.npz"
# By a file's name, its SHA-256.
Checksums = dict[str, str]


def numbered(name: str, number: int) -> str:
    return name.replace(".", f"-{number}.") if number else name


class OpenIndex(NamedTuple):
    rows: MappedRows
    vectors: StackedVectors
    codes: CodeIndex | None


@dataclass(frozen=True)
class Build:
    """Its files are mapped, so for a dataset in an object store `folder` is this machine's copy of `home`.

    A worker on another machine has no such folder, and keeps no copy.
    """

    root: Path
    name: str
    dimensions: int

    @classmethod
    def of(cls, dataset: Snapshot, report: IndexReport) -> Build:
        return cls(dataset.root, report.build, report.dimensions)

    @property
    def home(self) -> Path:
        return self.root / "index" / self.name

    @property
    def folder(self) -> Path:
        return local_index_folder(self.root) / self.name

    def begin(self) -> None:
        if is_remote(self.home):  # a local folder that the store knows nothing of would be taken for a stale copy
            atomic_write_text(self.home / "begun", "")
        self.folder.mkdir(parents=True)

    @contextmanager
    def writing(self, name: str, checksums: Checksums) -> Iterator[Path]:
        is_kept = is_remote(self.home) and self.folder.exists()
        with atomic_write((self.folder if is_kept else self.home) / name) as temporary:
            yield temporary
            checksums[name] = checksum(temporary)
        if is_kept:
            copy_file(self.folder / name, self.home / name)

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        with nullcontext(own) if (own := self.folder / name).exists() else local_copy(self.home / name) as path:
            yield path

    def take_over(self, earlier: Build, name: str) -> None:
        """Have a file of an earlier build, which keeps it too."""
        if is_remote(self.home):
            move_file(earlier.home / name, self.home / name)
        if (source := earlier.folder / name).exists():
            try:
                os.link(source, self.folder / name)
            except OSError:  # the file system has no hard links
                with atomic_write(self.folder / name) as temporary:
                    shutil.copyfile(source, temporary)

    def codec(self) -> Codec:
        with self.reading(CODEC) as path:
            return Codec.load(path)

    def codes(self, files: int) -> CodeIndex:
        codes = CodeIndex(self._lists(0), self.codec().for_queries)
        for number in range(1, files):
            codes.add_clusters(self._lists(number))
        return codes

    def _lists(self, number: int) -> object:
        with self.reading(numbered(LISTS, number)) as path:
            return faiss.read_index(str(path))

    def is_here(self, report: IndexReport) -> bool:
        return all((self.folder / name).exists() for name in report.files)

    def open(self, report: IndexReport, with_codes: bool = True) -> OpenIndex:
        """Open every file now, so that a later build cannot take one away."""
        for name in report.files if is_remote(self.home) else ():
            if not (self.folder / name).exists():
                with atomic_write(self.folder / name) as temporary:
                    copy_file(self.home / name, temporary)
        try:
            parts = range(len(report.part_starts))
            vectors = StackedVectors(
                [mapped_vectors(self.folder / numbered(VECTORS, n), self.dimensions) for n in parts]
            )
            rows = MappedRows(pa.concat_tables(read_mapped(self.folder / numbered(ITEMS, n)) for n in parts))
            codes = self.codes(report.code_files) if with_codes and report.kind != "exact" else None
            if len(vectors) == rows.count == report.items and (codes is None or codes.index.ntotal == report.items):
                return OpenIndex(rows, vectors, codes)
        except OSError, ValueError, RuntimeError, pa.ArrowException:
            pass
        raise self._damaged()

    def require_whole(self, report: IndexReport) -> None:
        """As far as that shows without reading the files."""
        found = file_sizes(self.home)
        if report.files.keys() - found.keys() or report.sizes.items() - found.items():
            raise self._damaged()
        if not is_remote(self.home):
            self.open(report, with_codes=report.code_files == 1)

    def _damaged(self) -> PairsiftError:
        return PairsiftError(f"The index in {self.home.parent} is damaged. Run `pairsift index --rebuild`.")

    def publish(self, name: str, report: IndexReport) -> None:
        for folder in {self.folder, self.home}:  # attempts that missed the target, and killed tasks, leave files
            for unused in file_sizes(folder).keys() - report.files.keys():
                (folder / unused).unlink(missing_ok=True)
        report.sizes = {name: size for name, size in sorted(file_sizes(self.home).items()) if name in report.files}
        atomic_write_text(self.home.parent / f"{name}.json", report.model_dump_json(indent=2))
        for parent in {self.home.parent, self.folder.parent}:
            _remove_builds(parent, name, report.build)

    def discard(self) -> None:
        for folder in {self.folder, self.home}:
            remove_tree(folder)


def read_mapped(path: Path) -> pa.Table:
    return pa.ipc.open_file(mapped(path)).read_all()


def drop_builds(dataset: Snapshot, name: str, keep: str | None) -> None:
    for parent in {dataset.root / "index", local_index_folder(dataset.root)}:
        _remove_builds(parent, name, keep)


def _remove_builds(parent: Path, name: str, keep: str | None) -> None:
    for other in parent.iterdir() if parent.exists() else ():
        if (build := BUILD_NAME.fullmatch(other.name)) and build[1] == name and other.name != keep:
            remove_tree(other)
