"""`check`: whether a dataset's files are the ones committed, and agree with each other."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from pairsift.curation.files import file_sizes, readable
from pairsift.curation.index.reports import report_paths
from pairsift.curation.store.damage import note_damage
from pairsift.curation.store.dataset import read_dataset_manifest
from pairsift.curation.store.dataset_layout import shard_files
from pairsift.curation.store.folder import DamagedRecord, OutputFolder, checksum, key_digits, shard_name
from pairsift.curation.store.takedowns import Takedowns
from pairsift.schemas.dataset_options import Findings
from pairsift.schemas.index import IndexReport
from pairsift.schemas.manifest import KEPT, Commit, Manifest
from pairsift.schemas.tables import HASHES

_REMAKE = "Run the command that made the dataset again. It redoes only what is lost."
_REINDEX = "Run `pairsift index --rebuild`."
_FINISH_REMOVAL = "Run `pairsift remove` again."
_TIDY = "Move files that were not committed out of the dataset: a query over the folder would read them."
_RESTORE_PLAN = "Restore the plan from a copy. The pairs are sound without it, but retries and repairs need it."
Problem = tuple[str, str, str]  # the file, what is wrong, and what to do


class _Checker:
    def __init__(self, folder: OutputFolder, manifest: Manifest) -> None:
        self._folder, self._manifest, self._takedowns = folder, manifest, Takedowns.of(folder)
        self._generations = folder.generations()

    def shard(self, shard: int) -> tuple[Commit | None, list[Problem]]:
        folder, generation = self._folder, self._generations.get(shard, 0)
        record = f"commits/{folder.commit_path(shard, generation).name}"
        try:
            commit = folder.commit_of(shard, generation)
        except DamagedRecord:
            return None, [(record, "cannot be read", _REMAKE)]
        if commit is None:
            return None, [(record, "is missing: the shard is unfinished", _REMAKE)]
        folder.publish(commit)
        problems = [
            (name, fault, _REMAKE)
            for name, file in commit.files.items()
            if (fault := _fault(folder.root / name, file.sha256))
        ]
        return commit, problems or list(self._disagreements(commit))

    def _disagreements(self, commit: Commit) -> Iterator[Problem]:
        root, names = self._folder.root, shard_files(commit.shard)
        columns = ["key", "uid", "url", "image_offset", "image_length", "image_crc32", *HASHES]
        pairs = pq.ParquetFile(readable(root / names.pairs)).read(columns)
        rejects = pq.ParquetFile(readable(root / names.rejects)).read(["key", "reason"])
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
                if len(pq.ParquetFile(readable(plan)).read()) != len(keys):
                    raise ValueError
            except (OSError, ValueError):
                yield f"plan/{plan.name}", "is missing or damaged", _RESTORE_PLAN
        with (root / names.images).open("rb") as tar:
            for row in pairs.select(columns[3:6]).drop_null().sort_by("image_offset").to_pylist():
                tar.seek(row["image_offset"])
                if zlib.crc32(tar.read(row["image_length"])) != row["image_crc32"]:
                    yield names.images, "does not hold the images that the pairs point to", _REMAKE
                    break
        if np.any(self._takedowns.covers(pairs)):
            yield names.pairs, "holds rows that were taken down", _FINISH_REMOVAL


def check(root: Path, on_rows: Callable[[int], None]) -> Findings:
    folder, manifest = OutputFolder(root, root), read_dataset_manifest(root)[0]
    problems: list[Problem] = []
    counts, damaged = Counter[str](), {}
    with ThreadPoolExecutor(8) as pool:  # hashing releases the interpreter's lock
        for commit, found in pool.map(_Checker(folder, manifest).shard, range(manifest.shards)):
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
    problems += _index_problems(root)
    return Findings(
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
            report = IndexReport.model_validate_json(path.read_bytes())
        except ValueError:
            yield f"index/{path.name}", "cannot be read", _REINDEX
            continue
        for name, sha256 in report.files.items():
            if fault := _fault(path.parent / report.build / name, sha256):
                yield f"index/{report.build}/{name}", fault, _REINDEX


def _fault(path: Path, sha256: str) -> str | None:
    if not path.is_file():
        return "is missing"
    return None if checksum(path) == sha256 else "does not match its checksum"
