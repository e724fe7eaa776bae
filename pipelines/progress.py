import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from pydantic import ValidationError

from pairsift.curation.io.files import file_sizes, is_remote, make_folder, read_record
from pairsift.curation.shards.activity import Activity
from pairsift.curation.store.folder import OutputFolder


class Progress(Protocol):
    def stage(self, name: str, total: int | None = None, unit: str = "rows") -> None: ...
    def advance(self, rows: int) -> None: ...


@contextmanager
def polling(count: Callable[[], int], progress: Progress, seconds: float) -> Iterator[None]:
    """Keep `progress` at a count of rows that workers, wherever they are, make grow."""
    stop = threading.Event()

    def follow() -> None:
        shown, pause = 0, seconds
        while not stop.wait(pause):
            started = time.monotonic()
            with suppress(Exception):  # if the store is away, the work itself reports what matters
                progress.advance((now := max(shown, count())) - shown)
                shown = now
            pause = max(seconds, 50 * (time.monotonic() - started))  # counting a large folder takes long

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def tracking_workers(folder: Path, progress: Progress) -> Iterator[None]:
    """Pass on the counts of rows that workers keep in `folder`."""
    make_folder(folder)
    with polling(lambda: sum(worker.rows for worker in activities(folder)), progress, 5 if is_remote(folder) else 0.25):
        yield


def activities(folder: Path) -> list[Activity]:
    """Each worker keeps one file. One that is being written, or whose writer died, may be cut short."""
    found = []
    for name in file_sizes(folder):
        with suppress(ValidationError):
            found.append(Activity.model_validate_json(read_record(folder / name)))
    return found


@contextmanager
def tracking_commits(folder: OutputFolder, stage: str, rows: int, shards: int, progress: Progress) -> Iterator[None]:
    """For a stage that adds one commit record for each of `shards`."""
    progress.stage(stage, rows)
    before = len(file_sizes(commits := folder.state / "commits"))
    with polling(lambda: rows * (len(file_sizes(commits)) - before) // max(1, shards), progress, 0.5):
        yield
