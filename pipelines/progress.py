import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol


class Progress(Protocol):
    def stage(self, name: str, total: int | None = None) -> None: ...
    def advance(self, rows: int) -> None: ...


@contextmanager
def following(folder: Path, progress: Progress) -> Iterator[None]:
    """Pass on the counts of rows that workers keep in `folder`, one file each."""
    folder.mkdir(parents=True, exist_ok=True)
    stop = threading.Event()
    seen: dict[Path, int] = {}

    def poll() -> None:
        for path in folder.iterdir():
            with suppress(ValueError):  # caught half written
                count = max(int(path.read_text()), seen.get(path, 0))
                progress.advance(count - seen.get(path, 0))
                seen[path] = count

    def follow() -> None:
        with suppress(OSError):
            while not stop.wait(0.25):
                poll()
            poll()

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
