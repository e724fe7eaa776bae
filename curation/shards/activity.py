"""What a worker tells the driver of its run so far, and from that, what limited the run."""

from collections import defaultdict
from collections.abc import Sequence

from pydantic import BaseModel

from pairsift.schemas.summary import Bottleneck, Cause

_CAUSE_OF_STAGE = {
    "decode": Cause.DECODING,
    "store images": Cause.DECODING,
    "embed images": Cause.MODEL,
    "embed captions": Cause.MODEL,
    "rescore in float32": Cause.MODEL,
    "write": Cause.WRITING,
}


class Activity(BaseModel):
    rows: int = 0
    # Since its first shard began.
    seconds: float = 0
    # Seconds spent waiting for downloads.
    waits: list[tuple[Bottleneck, float]] = []
    # Seconds of work in each stage, divided by the number of threads or cores that share that work.
    busy: dict[Cause, float] = {}

    def add_work(self, seconds_by_stage: dict[str, float], widths: dict[Cause, int]) -> None:
        for stage, seconds in seconds_by_stage.items():
            if cause := _CAUSE_OF_STAGE.get(stage):
                self.busy[cause] = self.busy.get(cause, 0) + seconds / widths[cause]


def find_bottleneck(workers: Sequence[Activity]) -> Bottleneck | None:
    """What was waited for most, if waiting took most of the time. Otherwise the busiest stage."""
    waits, busy = defaultdict[Bottleneck, float](float), defaultdict[Bottleneck, float](float)
    for worker in workers:
        for bottleneck, seconds in worker.waits:
            waits[bottleneck] += seconds
        for cause, seconds in worker.busy.items():
            busy[Bottleneck(cause)] += seconds
    candidates = waits if sum(waits.values()) > sum(worker.seconds for worker in workers) / 2 else busy
    return max(candidates, key=candidates.__getitem__, default=None)
