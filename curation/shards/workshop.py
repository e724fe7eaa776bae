"""What the shards of one run share within a process: the fetcher, the model and the cores."""

import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Protocol

from PIL import Image

from pairsift.curation.fetch.fetcher import Fetcher
from pairsift.curation.files import is_remote
from pairsift.curation.shards.inspection import Inspector, Item, Outcome
from pairsift.curation.shards.job import Job
from pairsift.curation.shards.memory import HeapTrimmer
from pairsift.curation.shards.saving import Saver
from pairsift.curation.store.takedowns import Takedowns
from pairsift.schemas.options import DownloadOptions

_IDLE_SECONDS = 600


class ImageWork(Protocol):
    batch_size: int
    threads_per_core: int

    def for_shard(self, inspector: Inspector) -> Callable[[Sequence[Item]], list[Outcome]]: ...


class Workshop:
    def __init__(self, job: Job, cores: int, number: int) -> None:
        # Pillow warns of oddities in strangers' files, and its own pixel cap would override ours.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        if Image.MAX_IMAGE_PIXELS:
            Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, job.options.max_pixels)
        self.exact, self.closed = True, False
        self.work: ImageWork
        if isinstance(job.options, DownloadOptions):
            self.work, start_thread = Saver(job.options), None
        else:
            from pairsift.curation.encoders.encoder import use_one_core, worker_encoder
            from pairsift.curation.shards.scoring import Scorer

            assert job.checkpoint
            encoder = worker_encoder(job.checkpoint, job.options, number)
            self.work, start_thread = Scorer(job.options, encoder, job.threshold), use_one_core
            self.exact = encoder.precision == "fp32"
        self.threads = cores * self.work.threads_per_core
        # A batch on each core beats all cores on each batch, and it parallelises decoding too.
        self.pool = ThreadPoolExecutor(self.threads, "pairsift-images", start_thread)
        self.fetcher = Fetcher(job.options, job.known_good, job.workers)
        self.takedowns = Takedowns.of(job.folder)
        self._report_every = 5 if is_remote(job.folder.root) else 0.2
        self._turn, self._counting = threading.Lock(), threading.Lock()
        self._progress_path = job.folder.progress_folder(job.run_id) / uuid.uuid4().hex
        self.heap = HeapTrimmer()
        self._open_shards: set[Future[None]] = set()
        self._rows_done, self._reported_at = 0, time.monotonic()

    @contextmanager
    def turn(self) -> Iterator[Callable[[], None]]:
        """One shard has the cores until it calls what this yields, because it is only waiting for slow hosts."""
        held: list[bool] = []

        def pass_on() -> None:
            if held and held.pop():
                self._turn.release()

        ended: Future[None] = Future()
        self._open_shards.add(ended)
        try:
            held.append(self._turn.acquire())
            if self.closed:
                raise CancelledError
            yield pass_on
        finally:
            pass_on()
            self._open_shards.discard(ended)
            ended.set_result(None)

    def count(self, rows: int, report_now: bool = False) -> None:
        """Progress goes through the output folder, which the driver can see on any runner."""
        with self._counting, suppress(OSError):
            self._rows_done += rows
            if report_now or time.monotonic() > self._reported_at + self._report_every:
                self._reported_at = time.monotonic()
                self._progress_path.write_text(str(self._rows_done))

    @property
    def is_idle(self) -> bool:
        return not self._open_shards and time.monotonic() > self._reported_at + _IDLE_SECONDS

    def close(self) -> None:
        self.closed = True
        self.fetcher.close()
        self.pool.shutdown(cancel_futures=True)
        wait(self._open_shards.copy())


_workshops: dict[str, Workshop] = {}
_ended_runs: set[str] = set()
_opening = threading.Lock()


def workshop_for(job: Job, cores: int, number: int) -> Workshop:
    """`number` tells apart the workers of one machine."""
    with _opening:
        if job.run_id in _ended_runs:
            raise CancelledError
        if job.run_id not in _workshops:
            # A cluster's workers outlive their runs.
            for run in [run for run, workshop in _workshops.items() if workshop.is_idle]:
                _workshops.pop(run).close()
            _workshops[job.run_id] = Workshop(job, cores, number)
        return _workshops[job.run_id]


def close_workshop(job: Job) -> None:
    """Stops the run's shards in this process, if any are under way."""
    with _opening:
        _ended_runs.add(job.run_id)
        workshop = _workshops.pop(job.run_id, None)
    if workshop:
        workshop.close()
