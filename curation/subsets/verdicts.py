"""Which pairs of a dataset become rejects in one that is made from it, and why."""

import duckdb
import pyarrow.parquet as pq

from pairsift.curation.io.atomic import atomic_write
from pairsift.curation.shards.deriving import verdicts_path
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import rows_for_each_pair
from pairsift.schemas.reasons import Reason


class Verdicts:
    """The table `verdicts` in a connection with a dataset's views. A pair keeps the first reason that it is given."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, dataset: Snapshot) -> None:
        self._connection, self._dataset = connection, dataset
        connection.execute("""
            CREATE TEMP TABLE verdicts (row_id BIGINT, reason TEXT, detail TEXT);
            CREATE TEMP VIEW remaining AS FROM numbered_pairs ANTI JOIN verdicts USING (row_id)
        """)

    def __len__(self) -> int:
        return int(self._connection.execute("SELECT count(*) FROM verdicts").fetchall()[0][0])

    def drop(self, rows: str, reason: Reason, detail: str = "''") -> None:
        """`rows` and `detail` are SQL."""
        self._connection.execute(f"""INSERT INTO verdicts SELECT row_id, '{reason}', {detail}
            FROM (FROM {rows}) ANTI JOIN verdicts USING (row_id)""")

    def clear(self) -> None:
        self._connection.execute("DELETE FROM verdicts")

    def write(self, folder: OutputFolder) -> None:
        for shard, rows in rows_for_each_pair(self._connection, self._dataset, "verdicts"):
            with atomic_write(verdicts_path(folder, shard)) as temporary:
                pq.write_table(rows, temporary)
