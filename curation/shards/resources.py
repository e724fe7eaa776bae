"""What the shards of one run share within a process: the fetcher, the decoders and the model."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import NDArray

from pairsift.curation.fetch.fetcher import Fetcher
from pairsift.curation.io.files import is_remote
from pairsift.curation.shards.activity import Activity
from pairsift.curation.shards.job import Job
from pairsift.curation.shards.memory import HeapTrimmer
from pairsift.curation.shards.records import InputImage, Outcome
from pairsift.curation.shards.saving import ShardDecoder
from pairsift.curation.shards.stages import Stages
from pairsift.curation.shards.stopwatch import Stopwatch
from pairsift.curation.store.takedowns import Takedowns
from pairsift.schemas.options import CurateOptions
from pairsift.schemas.summary import Cause

# With TLS handshakes, fetching takes up to a third of the CPU time of a worker that runs no model on its cores.
_CORES_FOR_AN_EVENT_LOOP = 3


class WorkerResources:
    def __init__(self, job: Job, cores: int, number: int) -> None:
        """`number` tells apart the workers of one machine."""
        self._job, self._encoder, self.closed = job, None, False
        if isinstance(job.options, CurateOptions):
            from pairsift.curation.encoders.encoder import worker_encoder  # `download` loads no PyTorch

            assert job.checkpoint
            self._encoder = worker_encoder(job.checkpoint, job.options, number)
        self.exact = self._encoder is None or self._encoder.is_exact
        self.stages = Stages(cores, self._encoder)
        self.stages.decoders.start(min(job.rows // self.stages.chunk_size + 1, self.stages.decoders.size))
        model_on_cpu = self._encoder is not None and not self._encoder.on_gpu
        loops = 1 if model_on_cpu else -(-cores // _CORES_FOR_AN_EVENT_LOOP)
        self.fetcher = Fetcher(job.options, job.urls, job.known_good, job.workers, loops)
        self.takedowns = Takedowns.of(job.folder)
        self._report_every = 5 if is_remote(job.folder.root) else 0.2
        self._turn, self._counting = threading.Lock(), threading.Lock()
        self._progress_path = job.folder.progress_folder(job.run_id) / uuid.uuid4().hex
        self.heap = HeapTrimmer()
        self._open_shards: set[Future[None]] = set()
        self._activity, self._reported_at, self._started_at = Activity(), time.monotonic(), 0.0

    def work_for_shard(
        self, stopwatch: Stopwatch, known_images: Mapping[str, NDArray[np.floating]]
    ) -> Callable[[Sequence[InputImage]], list[Outcome]]:
        decoder = ShardDecoder(self.stages.decoders, self._job.options, self.takedowns, stopwatch)
        if self._encoder is None:
            return decoder.save
        from pairsift.curation.shards.scoring import Scorer

        return Scorer(decoder, self._encoder, self.stages.model, self._job.threshold, known_images)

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
            self._started_at = self._started_at or time.monotonic()
            yield pass_on
        finally:
            pass_on()
            self._open_shards.discard(ended)
            ended.set_result(None)

    def count(self, rows: int) -> None:
        with self._counting:
            self._activity.rows += rows
            if time.monotonic() > self._reported_at + self._report_every:
                self._report()

    def count_shard(self, stopwatch: Stopwatch) -> None:
        widths = {Cause.DECODING: self.stages.cores, Cause.MODEL: self.stages.model_threads, Cause.WRITING: 1}
        with self._counting:
            self._activity.add_work(stopwatch.seconds, widths)
            self._activity.waits = list(self.fetcher.waits().items())
            self._activity.seconds = time.monotonic() - self._started_at
            self._report()

    def _report(self) -> None:
        """Progress goes through the output folder, which the driver can see on any runner."""
        self._reported_at = time.monotonic()
        with suppress(OSError):
            self._progress_path.write_text(self._activity.model_dump_json())

    def close(self) -> None:
        """Stops the shards that are under way."""
        self.closed = True
        self.fetcher.close()
        self.stages.close()
        wait(self._open_shards.copy())
