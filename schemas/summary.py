from collections import Counter
from enum import StrEnum, auto
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel

from pairsift.schemas.inputs import FolderChanges, UnusedFiles
from pairsift.schemas.manifest import KEPT
from pairsift.schemas.reasons import LIST_REASONS, TRANSIENT, Reason


class Cause(StrEnum):
    """What can limit the speed of a run."""

    HOST = auto()
    NETWORK = auto()
    # The CPU time of making requests.
    FETCHING = auto()
    DECODING = auto()
    MODEL = auto()
    WRITING = auto()


class Bottleneck(NamedTuple):
    cause: Cause
    host: str | None = None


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
    # For `curate` and `download`, if they had work to do. The host is named when the cause is `host`.
    limited_by: Cause | None = None
    limiting_host: str | None = None
    # The rest is about the inputs of `curate` and `download`: their rows that have no caption,
    uncaptioned: int = 0
    # their files that became no row,
    unused: list[UnusedFiles] = []
    # what has changed in folders that an earlier run read,
    changes: FolderChanges = FolderChanges()
    # and anything else that was left out.
    notes: list[str] = []

    @classmethod
    def of(
        cls,
        output: Path,
        counts: Counter[str],
        processed: int,
        threshold: float | None,
        seconds: float,
        bottleneck: Bottleneck | None = None,
    ) -> Self:
        return cls(
            output=str(output),
            rows=counts.total(),
            kept=counts[KEPT],
            rejects={str(reason): count for reason, count in counts.most_common() if reason != KEPT},
            transient=sum(counts[reason] for reason in TRANSIENT),
            threshold=threshold,
            processed=processed,
            seconds=round(seconds, 2),
            limited_by=bottleneck.cause if bottleneck else None,
            limiting_host=bottleneck.host if bottleneck else None,
        )


_NOT_REACHED = TRANSIENT | {Reason.PRIVATE_ADDRESS, Reason.BAD_URL, Reason.BLOCKED_DOMAIN, Reason.NO_SUCH_HOST}


def nothing_fetched(summary: Summary) -> str | None:
    """Says what to do if no image arrived, and the cause may lie with this machine or the command."""
    tried = [reason for reason in summary.rejects if reason not in LIST_REASONS]
    mendable = [reason for reason in tried if reason in TRANSIENT or reason == Reason.PRIVATE_ADDRESS]
    if summary.kept or not mendable or not _NOT_REACHED.issuperset(tried):
        return None
    if mendable[0] == Reason.PRIVATE_ADDRESS:
        return "nothing was downloaded, as the addresses are private. If they are yours, add --allow-private-hosts."
    return f"every download failed ({mendable[0]}). Check the network, then add --retry-failed."
