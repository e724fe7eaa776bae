"""A shard's rows as the plan has them."""

from collections.abc import Generator

import pyarrow as pa

from pairsift.curation.io.tables import conform
from pairsift.curation.planning.ids import with_ids
from pairsift.curation.planning.plan_files import read_plan
from pairsift.curation.shards.records import Outcome, rejection
from pairsift.curation.store.folder import OutputFolder, key_digits, shard_name
from pairsift.schemas.reasons import Reason, Rejected
from pairsift.schemas.tables import PLAN, ROW


class PlannedShard:
    def __init__(self, folder: OutputFolder, shard: int, source_schema: pa.Schema) -> None:
        self._shard, self._source_schema = shard, source_schema
        rows, self._repeats = read_plan(folder, shard)
        self.rows = with_ids(conform(rows, pa.schema([*PLAN, *source_schema]), safe=False))

    def stored(self, input_name: str, shard_size: int) -> pa.Table:
        """The columns that every output keeps, whatever becomes of a row."""
        prefix, digits, count = shard_name(self._shard), key_digits(shard_size), len(self.rows)
        rows = self.rows.append_column("key", pa.array([f"{prefix}{position:0{digits}d}" for position in range(count)]))
        return rows.append_column("input_file", pa.repeat(input_name, count)).select(
            [*ROW.names, *self._source_schema.names]
        )

    def settled(self) -> Generator[Outcome]:
        """The rows that planning has already rejected."""
        for position, verdict in enumerate(self.rows.select(["reason", "detail"]).to_pylist()):
            if verdict["reason"]:
                yield rejection(position, Rejected(Reason(verdict["reason"]), verdict["detail"]))
        yield from (rejection(position, Rejected(Reason.REPEAT, "of an earlier row")) for position in self._repeats)
