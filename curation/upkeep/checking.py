"""`check`: whether a dataset's files are the ones committed, and agree with each other."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.index.reports import build_folders, report_paths
from pairsift.curation.io.atomic import temporary_files_in
from pairsift.curation.io.files import checksum, file_sizes, is_file, local_copy, open_file, read_record
from pairsift.curation.io.parquet import read_table
from pairsift.curation.store.columns import read_added_columns
from pairsift.curation.store.damage import note_damage
from pairsift.curation.store.dataset_layout import shard_files
from pairsift.curation.store.folder import DamagedRecord, OutputFolder, key_digits, shard_name
from pairsift.curation.store.snapshot import read_dataset_manifest
from pairsift.curation.store.stored_images import IMAGE_COLUMNS, whole_images
from pairsift.curation.store.stored_shard import StoredShard
from pairsift.curation.store.takedowns import Takedowns
from pairsift.curation.upkeep.matching import SweepTask, due_rows
from pairsift.schemas.dataset_options import CheckReport
from pairsift.schemas.index import IndexReport
from pairsift.schemas.manifest import KEPT, Commit, Manifest
from pairsift.schemas.reasons import Reason

_REMAKE = "Run the command that made the dataset again. It redoes only the damaged parts."
_REINDEX = "Run `pairsift index --rebuild`."
_ADD_AGAIN = "Run the command that added the column again. It redoes only the damaged parts."
_FINISH_REMOVAL = "Run `pairsift remove` again."
_FINISH_RUN = "Run the interrupted command again."
_TIDY = "Move files that were not committed out of the dataset: a query over the folder would read them."
_RESTORE_PLAN = "Restore the plan from a copy. The pairs are sound without it, but retries and repairs need it."
Problem = tuple[str, str, str]  # the file, what is wrong, and what to do


class _Checker:
    def __init__(self, folder: OutputFolder, manifest: Manifest) -> None:
        self._folder, self._manifest, self._takedowns = folder, manifest, Takedowns.of(folder)
        self._generations, self._staged = folder.generations(), folder.staged_attempts()
        self.taken_down_keys: set[str] = set()

    def shard(self, shard: int) -> tuple[Commit | None, list[Problem]]:
        folder, generation = self._folder, self._generations.get(shard, 0)
        record = f"commits/{folder.commit_path(shard, generation).name}"
        try:
            commit = folder.commit_of(shard, generation)
        except DamagedRecord:
            return None, [(record, "cannot be read", _REMAKE)]
        if commit is None:
            return None, [(record, "is missing: the shard is unfinished", _REMAKE)]
        if commit.attempt in self._staged and any(
            folder.path_of(name, commit.attempt) != folder.root / name for name in commit.files
        ):
            return commit, [(record, "is committed, but its files have yet to be moved into place", _FINISH_RUN)]
        with ExitStack() as stack:
            paths = {name: folder.root / name for name in commit.files}
            if (tar := paths.get(images := shard_files(shard).images)) and is_file(tar):
                paths[images] = stack.enter_context(local_copy(tar))
            faults = ((name, _fault(paths[name], file.sha256)) for name, file in commit.files.items())
            problems = [(name, fault, _REMAKE) for name, fault in faults if fault]
            return commit, problems or list(self._disagreements(commit, paths[images]))

    def _disagreements(self, commit: Commit, images: Path) -> Iterator[Problem]:
        root, names = self._folder.root, shard_files(commit.shard)
        pairs = read_table(root / names.pairs, ["key", *IMAGE_COLUMNS])
        rejects = read_table(root / names.rejects, ["key", "reason"])
        keys = sorted(pairs["key"].to_pylist() + rejects["key"].to_pylist())
        digits = key_digits(self._manifest.settings["shard_size"])
        counts = Counter(rejects["reason"].to_pylist()) + Counter({KEPT: len(pairs)})
        if counts != +Counter(commit.counts) or keys != [
            f"{shard_name(commit.shard)}{n:0{digits}d}" for n in range(len(keys))
        ]:
            yield from ((name, "does not hold each of the shard's rows once", _REMAKE) for name in names[1:])
        if self._manifest.kind != "derived":
            plan = self._folder.plan_path(commit.shard)
            try:
                if len(read_table(plan)) != len(keys):
                    raise ValueError
            except OSError, ValueError:
                yield f"plan/{plan.name}", "is missing or damaged", _RESTORE_PLAN
        if None in whole_images(images, pairs.select(IMAGE_COLUMNS).drop_null().sort_by("image_offset")):
            yield names.images, "does not hold the images that the pairs point to", _REMAKE
        if self._takedowns.entries:
            self.taken_down_keys.update(
                rejects.filter(pc.field("reason") == Reason.TAKEN_DOWN.value)["key"].to_pylist()
            )
            task = SweepTask(StoredShard(self._folder, commit.shard), commit.generation)
            for part, rows in due_rows(task, self._takedowns):
                if len(rows):
                    yield getattr(names, part), "holds rows that were taken down", _FINISH_REMOVAL

    def traces(self) -> Iterator[Problem]:
        """Where else rows that were taken down may be. For when the shards have been checked."""
        if not self._takedowns.entries:
            return
        root = self._folder.root
        leftovers = [*self._folder.leftovers(), *(self._folder.staging / name for name in sorted(self._staged))]
        for build in build_folders(root):
            if temporary_files_in(build):
                leftovers.append(build)
                continue
            try:
                holds_any = any(
                    map(self._holds_taken_down, sorted({build / "items.arrow", *build.glob("items*.arrow")}))
                )
            except OSError, pa.ArrowException:
                leftovers.append(build)
                continue
            if holds_any:
                yield f"index/{build.name}", "holds rows that were taken down", _FINISH_REMOVAL
        for columns in read_added_columns(root).values():
            leftovers += [columns.folder.staging / name for name in sorted(columns.folder.staged_attempts())]
            for path in map(columns.path, sorted(columns.folder.generations().keys() - set(columns.damaged_shards()))):
                if not self.taken_down_keys.isdisjoint(read_table(path, ["key"])["key"].to_pylist()):
                    yield path.relative_to(root).as_posix(), "holds rows that were taken down", _FINISH_REMOVAL
        for path in leftovers:
            name = path.relative_to(root).as_posix()
            yield name, "is unfinished work, and may hold rows that were taken down", _FINISH_REMOVAL

    def _holds_taken_down(self, items: Path) -> bool:
        with open_file(items) as file:
            keys = pa.ipc.open_file(file).read_all()["key"]
        return bool(pc.any(pc.is_in(keys, pa.array(self.taken_down_keys, pa.string()))).as_py())


def check(root: Path, on_rows: Callable[[int], None]) -> CheckReport:
    folder, manifest = OutputFolder(root, root), read_dataset_manifest(root)[0]
    problems: list[Problem] = []
    counts, damaged, checker = Counter[str](), {}, _Checker(folder, manifest)
    with ThreadPoolExecutor(8) as pool:  # hashing releases the interpreter's lock
        for commit, found in pool.map(checker.shard, range(manifest.shards)):
            problems += found
            if commit:
                counts.update(commit.counts)
                on_rows(sum(commit.counts.values()))
                if names := [name for name, _, remedy in found if remedy == _REMAKE]:
                    damaged[commit.attempt] = names
    note_damage(folder, damaged)
    if (rows := sum(record.rows for record in manifest.inputs)) != counts.total() and not problems:
        problems.append(("manifest.json", f"counts {rows:,} rows, and the shards {counts.total():,}", _REMAKE))
    expected = {name for shard in range(manifest.shards) for name in shard_files(shard)}
    for part in ("pairs", "rejects", "images"):
        names = [f"{part}/{name}" for name in file_sizes(root / part) if name.endswith((".parquet", ".tar"))]
        problems += [(name, "was not committed", _TIDY) for name in names if name not in expected]
    problems += [*_index_problems(root), *_column_problems(root), *checker.traces()]
    return CheckReport(
        ok=not problems,
        shards=manifest.shards,
        rows=counts.total(),
        pairs=counts[KEPT],
        problems=[{"file": name, "problem": problem} for name, problem, _ in problems],
        remedies=list(dict.fromkeys(remedy for *_, remedy in problems)),
    )


def _index_problems(root: Path) -> Iterator[Problem]:
    """An index that is only behind its shards is sound: searches scan what it does not pin."""
    for path in report_paths(root):
        try:
            report = IndexReport.model_validate_json(read_record(path))
        except ValueError:
            yield f"index/{path.name}", "cannot be read", _REINDEX
            continue
        for name, sha256 in report.files.items():
            if fault := _fault(path.parent / report.build / name, sha256):
                yield f"index/{report.build}/{name}", fault, _REINDEX


def _column_problems(root: Path) -> Iterator[Problem]:
    """A column that is only behind its shards is sound."""
    for columns in read_added_columns(root).values():
        for path in map(columns.path, columns.damaged_shards()):
            yield path.relative_to(root).as_posix(), "is not the file that was committed", _ADD_AGAIN


def _fault(path: Path, sha256: str) -> str | None:
    if not is_file(path):
        return "is missing"
    return None if checksum(path) == sha256 else "does not match its checksum"
