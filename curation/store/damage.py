"""Which shards a run must do or mend. Lost and cut files show in a listing; `check` leaves a note of the others."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from pairsift.curation.io.atomic import atomic_write_text
from pairsift.curation.io.files import file_sizes, is_file, read_record
from pairsift.curation.store.folder import DamagedRecord, OutputFolder
from pairsift.schemas.manifest import Commit

# The damaged files of each attempt. A repair is another attempt, so a note cannot outlive its damage.
_NOTE = TypeAdapter(dict[str, list[str]])


@dataclass(frozen=True, slots=True)
class ShardState:
    """What a driver keeps of a commit: there may be half a million."""

    generation: int
    threshold: float | None
    outcomes: frozenset[str]
    damaged: frozenset[str]


def generation_to_write(states: dict[int, ShardState], shard: int) -> int | None:
    """None for a shard that is committed and whole."""
    if shard not in states:
        return 0
    return states[shard].generation + 1 if states[shard].damaged else None


def _note_path(folder: OutputFolder) -> Path:
    return folder.state / "commits" / "damaged.json"


def note_damage(folder: OutputFolder, damaged: dict[str, list[str]]) -> None:
    with suppress(OSError):  # a read-only copy can be checked too
        if damaged:
            atomic_write_text(_note_path(folder), _NOTE.dump_json(damaged).decode())
        else:
            _note_path(folder).unlink(missing_ok=True)


def read_shard_states(folder: OutputFolder) -> tuple[dict[int, ShardState], Counter[str]]:
    """Every committed shard, and their rows by outcome. For a run that holds the folder's lock."""
    try:
        return _read_shard_states(folder)
    except DamagedRecord:
        for shard, generation in folder.generations().items():
            try:
                folder.commit_of(shard, generation)
            except DamagedRecord:  # nothing vouches for the shard's files, so it is done again
                for earlier in range(generation + 1):
                    folder.commit_path(shard, earlier).unlink(missing_ok=True)
        return _read_shard_states(folder)


def _read_shard_states(folder: OutputFolder) -> tuple[dict[int, ShardState], Counter[str]]:
    noted: dict[str, list[str]] = {}
    with suppress(FileNotFoundError, ValueError):
        noted = _NOTE.validate_json(read_record(_note_path(folder)))
    sizes = cache(lambda parent: file_sizes(folder.root / parent))
    shared = cache(lambda *state: ShardState(*state))

    def is_whole(commit: Commit, name: str) -> bool:
        parent, _, base = name.rpartition("/")
        wanted, path = commit.files[name].bytes, folder.root / name
        # The listing may be older than the shard's publishing.
        return sizes(parent).get(base) == wanted or (is_file(path) and path.stat().st_size == wanted)

    states, counts = {}, Counter[str]()
    for commit in folder.latest_commits():
        lost = [name for name in commit.files if name.endswith((".tar", ".parquet")) and not is_whole(commit, name)]
        damaged = frozenset([*lost, *noted.get(commit.attempt, ())])
        states[commit.shard] = shared(commit.generation, commit.threshold, frozenset(commit.counts), damaged)
        counts.update(commit.counts)
    return states, counts
