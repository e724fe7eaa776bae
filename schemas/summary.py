from collections import Counter
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from pairsift.schemas.manifest import KEPT
from pairsift.schemas.reasons import TRANSIENT


class Summary(BaseModel):
    """How a run of `curate` or `download` left its folder. `rows` is `kept` plus all of `rejects`."""

    output: str
    rows: int
    kept: int
    rejects: dict[str, int]
    # Rejects that `retry_failed` would try again.
    transient: int
    threshold: float | None
    # Rows in the shards that this run wrote: none, if all were done before.
    processed: int
    seconds: float

    @classmethod
    def of(cls, output: Path, counts: Counter[str], processed: int, threshold: float | None, seconds: float) -> Self:
        return cls(
            output=str(output),
            rows=counts.total(),
            kept=counts[KEPT],
            rejects={str(reason): count for reason, count in counts.most_common() if reason != KEPT},
            transient=sum(counts[reason] for reason in TRANSIENT),
            threshold=threshold,
            processed=processed,
            seconds=round(seconds, 2),
        )
