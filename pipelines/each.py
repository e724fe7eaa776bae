"""The shape of every pipeline here: small descriptions in, and one function mapped over them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pairsift.runners.execution import run_pipeline
from pairsift.runners.overlap import Overlapped
from pairsift.runners.placement import Placement
from pairsift.runners.quiet_beam import beam

Task = TypeVar("Task")


class ForEach(beam.PTransform):  # type: ignore[misc]
    def __init__(self, work: Callable[[Any], None], tasks: Sequence[Any], overlap: int) -> None:
        super().__init__()
        self._work, self._tasks, self._overlap = work, tasks, overlap

    def expand(self, pipeline: Any) -> Any:
        return pipeline | beam.Create(self._tasks, reshuffle=False) | beam.ParDo(Overlapped(self._work, self._overlap))


def run_each(work: Callable[[Task], None], tasks: Sequence[Task], placement: Placement, overlap: int = 1) -> None:
    run_pipeline(ForEach(work, tasks, overlap), placement, overlap)
