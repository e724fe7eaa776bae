"""An output folder's bookkeeping: the manifest, the plan, and atomic commits of shards."""

import shutil
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from pairsift.curation.io import atomic, files
from pairsift.curation.io.files import checksum, read_record
from pairsift.curation.io.scratch import scratch_folder
from pairsift.curation.store.claims import require_own
from pairsift.curation.store.locking import lock, require_lease
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.manifest import FORMAT_VERSION, Commit, Manifest, StoredFile

_RECORDS_AT_A_TIME = 1000
_PARTS = ("pairs", "rejects", "images", "index", "columns")


class DamagedRecord(PairsiftError):
    pass


def shard_name(shard: int) -> str:
    return f"{shard:05d}"


def position_of(key: str, shard: int) -> int:
    return int(key.removeprefix(shard_name(shard)))


def key_of(shard: int, position: int, shard_size: int) -> str:
    return f"{shard_name(shard)}{position:0{key_digits(shard_size)}d}"


def key_digits(shard_size: int) -> int:
    """A row's key is its shard's name and then its position in this many digits, as in img2dataset."""
    return len(str(max(1, shard_size - 1)))


@dataclass(frozen=True)
class OutputFolder:
    root: Path
    # Where the manifest, plan and commits are: the root, or a hidden folder in it.
    state: Path

    @property
    def staging(self) -> Path:
        return self.state / "staging"

    @property
    def shuffle_folder(self) -> Path:
        return self.staging / "shuffle"

    @property
    def keys_folder(self) -> Path:
        return self.state / "plan" / "keys"

    @property
    def sightings_folder(self) -> Path:
        return self.keys_folder / "placeholders"

    def progress_folder(self, run_id: str) -> Path:
        return self.staging / f"progress-{run_id}"

    def plan_path(self, shard: int) -> Path:
        return self.state / "plan" / f"{shard_name(shard)}.parquet"

    def repeats_path(self, shard: int) -> Path:
        return self.state / "plan" / "repeats" / f"{shard_name(shard)}.parquet"

    def stale_path(self, shard: int) -> Path:
        """It exists while a shard's plan is newer than its files."""
        return self.state / "plan" / "stale" / f"{shard_name(shard)}.parquet"

    def path_of(self, name: str, unpublished: str | None) -> Path:
        """Where a committed file is. Readers never move one into place: they may have no right to write."""
        if unpublished and (staged := self.staging / unpublished / name).exists():
            return staged
        return self.root / name

    def staged_attempts(self) -> set[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return {path.name for path in self.staging.iterdir()}
        return set()

    def commit_path(self, shard: int, generation: int) -> Path:
        return self.state / "commits" / f"{shard_name(shard)}-{generation}.json"

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """One run at a time plans and tidies a folder."""
        require_own(self.root, self.read_manifest)
        with lock(self.state, self.root):
            self._publish_all()
            for path in self.leftovers():
                path.unlink(missing_ok=True)
            yield

    def leftovers(self) -> list[Path]:
        """What killed runs have left outside `staging`: temporary files, and plans that the manifest does not count."""
        plans = [self.plan_path(0).parent, self.repeats_path(0).parent, self.stale_path(0).parent]
        folders = {self.root, self.state, self.state / "commits", *plans, *(self.root / name for name in _PARTS)}
        found = [temporary for folder in folders for temporary in atomic.temporary_files_in(folder)]
        if manifest := self.read_manifest():
            for folder in plans:
                shards = {name: name.removesuffix(".parquet") for name in files.file_sizes(folder)}
                found += [folder / name for name, n in shards.items() if n.isdecimal() and int(n) >= manifest.shards]
        return found

    def read_manifest(self) -> Manifest | None:
        path = self.state / "manifest.json"
        try:
            content = from_json(read_record(path))
            if content["format_version"] > FORMAT_VERSION:
                raise PairsiftError(f"{self.root} was written by a newer pairsift. Upgrade to open it.")
            return Manifest.model_validate(content)
        except FileNotFoundError, NotADirectoryError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise PairsiftError(
                f"{path} is not a pairsift manifest ({first_line(error)}). Choose a new folder."
            ) from None

    def write_manifest(self, manifest: Manifest) -> None:
        require_lease(self.state)
        atomic.atomic_write_text(self.state / "manifest.json", manifest.model_dump_json(indent=2))

    def commit_of(self, shard: int, generation: int) -> Commit | None:
        path = self.commit_path(shard, generation)
        try:
            return Commit.model_validate_json(path.read_bytes()) if generation >= 0 else None
        except FileNotFoundError:
            return None
        except ValidationError:
            raise DamagedRecord(f"The commit record {path} is damaged. Run `pairsift check`.") from None

    def generations(self) -> dict[int, int]:
        """The latest generation of each shard that has one."""
        latest: dict[int, int] = {}
        for name in files.file_sizes(self.state / "commits"):
            shard, _, generation = name.removesuffix(".json").partition("-")
            if shard.isdecimal() and generation.isdecimal():
                latest[int(shard)] = max(int(generation), latest.get(int(shard), 0))
        return dict(sorted(latest.items()))

    def latest_commits(self) -> Iterator[Commit]:
        entries = list(self.generations().items())
        with ThreadPoolExecutor(32) as pool:
            each = pool.map if files.is_remote(self.root) else map
            for start in range(0, len(entries), _RECORDS_AT_A_TIME):
                batch = entries[start : start + _RECORDS_AT_A_TIME]
                yield from filter(None, each(lambda entry: self.commit_of(*entry), batch))

    def is_committed(self, shard: int, generation: int) -> bool:
        """A runner may run a shard twice."""
        if done := self.commit_of(shard, generation):
            self.publish(done)
        return done is not None

    @contextmanager
    def attempt(self, shard: int) -> Iterator[Path]:
        """A local folder of its own, in which one attempt at a shard writes its files."""
        name = f"{shard_name(shard)}-{uuid.uuid4().hex}"
        with scratch_folder() if files.is_remote(self.root) else nullcontext(self.staging) as scratch:
            attempt = scratch / name
            attempt.mkdir(parents=True)
            try:
                yield attempt
            except BaseException:
                if not (attempt / ".offered").exists():  # gives a full disk its space back
                    shutil.rmtree(attempt, ignore_errors=True)
                raise

    def commit(self, attempt: Path, names: list[str], **facts: Any) -> None:
        """Offer an attempt's files as a generation of its shard. Whichever attempt won is published."""
        record = Commit(attempt=attempt.name, files={name: _flushed_record(attempt / name) for name in names}, **facts)
        staged = self.staging / attempt.name
        for name in names if files.is_remote(self.root) else ():
            files.copy_file(attempt / name, staged / name)
        (attempt / ".offered").touch()
        won = atomic.create_once(self.commit_path(record.shard, record.generation), record.model_dump_json())
        self.publish(record if won else self.commit_of(record.shard, record.generation) or record)
        files.remove_tree(staged)

    def publish(self, record: Commit) -> None:
        """Move a committed attempt's files into place. Any writer may finish this, any number of times."""
        attempt = self.staging / record.attempt
        if not attempt.exists():
            return
        for name in record.files:
            with suppress(FileNotFoundError):
                atomic.move_file(attempt / name, self.root / name)
        with suppress(DamagedRecord):
            if earlier := self.commit_of(record.shard, record.generation - 1):
                for name in earlier.files.keys() - record.files.keys():
                    (self.root / name).unlink(missing_ok=True)
        files.remove_tree(attempt)

    def clear_staging(self) -> None:
        require_lease(self.state)
        self._publish_all()
        files.remove_tree(self.staging)

    def _publish_all(self) -> None:
        """A run can die between committing and publishing."""
        shards = {int(number) for name in self.staged_attempts() if (number := name.partition("-")[0]).isdecimal()}
        generations = self.generations() if shards else {}
        for shard in shards & generations.keys():
            with suppress(DamagedRecord):
                if commit := self.commit_of(shard, generations[shard]):
                    self.publish(commit)


def _flushed_record(path: Path) -> StoredFile:
    """Checksum a file, and get it onto the disk before a commit vouches for it."""
    if path.suffix not in (".tar", ".parquet"):  # syncing tens of thousands of loose files takes minutes
        return StoredFile(bytes=path.stat().st_size, sha256=checksum(path))
    with ThreadPoolExecutor(1) as meanwhile:
        sha256 = meanwhile.submit(checksum, path)
        atomic.flush(path)
    return StoredFile(bytes=path.stat().st_size, sha256=sha256.result())
