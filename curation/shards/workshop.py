"""What the shards of one run share within a process: the fetcher, the decoders and the model."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager, suppress

from pairsift.curation.fetch.fetcher import Fetcher
from pairsift.curation.files import is_remote
from pairsift.curation.shards.items import Item, Outcome
from pairsift.curation.shards.job import Job
from pairsift.curation.shards.memory import HeapTrimmer
from pairsift.curation.shards.saving import ShardDecoder
from pairsift.curation.shards.stages import Stages
from pairsift.curation.shards.stopwatch import Stopwatch
from pairsift.curation.store.takedowns import Takedowns
from pairsift.schemas.options import CurateOptions


class Workshop:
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
        self.fetcher = Fetcher(job.options, job.known_good, job.workers)
        self.takedowns = Takedowns.of(job.folder)
        self._report_every = 5 if is_remote(job.folder.root) else 0.2
        self._turn, self._counting = threading.Lock(), threading.Lock()
        self._progress_path = job.folder.progress_folder(job.run_id) / uuid.uuid4().hex
        self.heap = HeapTrimmer()
        self._open_shards: set[Future[None]] = set()
        self._rows_done, self._reported_at = 0, time.monotonic()

    def work_for_shard(self, stopwatch: Stopwatch) -> Callable[[Sequence[Item]], list[Outcome]]:
        decoder = ShardDecoder(self.stages.decoders, self._job.options, self.takedowns, stopwatch)
        if self._encoder is None:
            return decoder.save
        from pairsift.curation.shards.scoring import Scorer

        return Scorer(decoder, self._encoder, self.stages.model, self._job.threshold)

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

    def close(self) -> None:
        """Stops the shards that are under way."""
        self.closed = True
        self.fetcher.close()
        self.stages.close()
        wait(self._open_shards.copy())
