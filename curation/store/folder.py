"""An output folder's bookkeeping: the manifest, the plan, and atomic commits of shards."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError
from pydantic_core import from_json

from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.manifest import FORMAT_VERSION, Commit, Manifest, StoredFile


def shard_name(shard: int) -> str:
    return f"{shard:05d}"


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

    def progress_folder(self, run_id: str) -> Path:
        return self.staging / f"progress-{run_id}"

    def plan_path(self, shard: int) -> Path:
        return self.state / "plan" / f"{shard_name(shard)}.parquet"

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """One run at a time plans and tidies a folder. The lock dies with its process."""
        foreign = self.root.exists() and any(not entry.name.startswith(".") for entry in self.root.iterdir())
        if foreign and self.read_manifest() is None:
            raise PairsiftError(f"{self.root} holds files that this command did not write. Choose a new folder.")
        self.state.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.state / ".lock").acquire(blocking=False)
        except Timeout:
            raise PairsiftError(f"Another run is writing to {self.root}. Wait for it to end.") from None
        with lock:
            yield

    def read_manifest(self) -> Manifest | None:
        path = self.state / "manifest.json"
        try:
            content = from_json(path.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise PairsiftError(f"{self.root} was written by a newer pairsift. Upgrade to open it.")
            return Manifest.model_validate(content)
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise PairsiftError(
                f"{path} is not a pairsift manifest ({first_line(error)}). Choose a new folder."
            ) from None

    def write_manifest(self, manifest: Manifest) -> None:
        draft = self.state / ".manifest.draft"
        draft.write_text(manifest.model_dump_json(indent=2), "utf-8")
        flush(draft)
        draft.replace(self.state / "manifest.json")

    def commit_of(self, shard: int, generation: int) -> Commit | None:
        path = self._commit_path(shard, generation)
        try:
            return Commit.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise PairsiftError(f"The commit record {path} is damaged. Restore it from a copy.") from None

    def latest_commits(self) -> Iterator[Commit]:
        generations: dict[int, int] = {}
        for path in (self.state / "commits").glob("[0-9]*-[0-9]*.json"):
            shard, generation = map(int, path.stem.split("-"))
            generations[shard] = max(generation, generations.get(shard, 0))
        return (commit for entry in sorted(generations.items()) if (commit := self.commit_of(*entry)))

    def new_attempt(self, shard: int) -> Path:
        """A folder of its own in which one attempt at a shard stages its files."""
        attempt = self.staging / f"{shard_name(shard)}-{uuid.uuid4().hex}"
        attempt.mkdir(parents=True)
        return attempt

    def commit(self, record: Commit) -> None:
        """Offer an attempt as its shard's next generation. Whichever attempt won is published."""
        attempt = self.staging / record.attempt
        draft, target = attempt / ".commit", self._commit_path(record.shard, record.generation)
        draft.write_text(record.model_dump_json(), "utf-8")
        flush(draft)
        target.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            os.link(draft, target)  # whole or absent, and only the first link succeeds
        winner = self.commit_of(record.shard, record.generation) or record
        self.publish(winner)
        shutil.rmtree(attempt, ignore_errors=True)

    def publish(self, record: Commit) -> None:
        """Move a committed attempt's files into place. Anyone may finish this, any number of times."""
        attempt = self.staging / record.attempt
        if not attempt.exists():
            return
        for name in record.files:
            (self.root / name).parent.mkdir(exist_ok=True)
            with suppress(FileNotFoundError):
                (attempt / name).replace(self.root / name)
        if earlier := self.commit_of(record.shard, record.generation - 1):
            for name in earlier.files.keys() - record.files.keys():
                (self.root / name).unlink(missing_ok=True)
        shutil.rmtree(attempt, ignore_errors=True)

    def clear_staging(self) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)

    def _commit_path(self, shard: int, generation: int) -> Path:
        return self.state / "commits" / f"{shard_name(shard)}-{generation}.json"


def flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def seal(attempt: Path, names: list[str]) -> dict[str, StoredFile]:
    """Checksum an attempt's files, and get them onto the disk before a commit vouches for them."""
    files = {}
    for name in names:
        path = attempt / name
        if path.suffix in (".tar", ".parquet"):  # syncing tens of thousands of loose files takes minutes
            flush(path)
        with path.open("rb") as file:
            files[name] = StoredFile(bytes=path.stat().st_size, sha256=hashlib.file_digest(file, "sha256").hexdigest())
    return files
