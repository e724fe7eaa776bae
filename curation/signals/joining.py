"""Matching a user's table to a dataset's pairs, for `join` and for a probe's examples."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pairsift.curation.filters.conditions import ROW_ID, further_names, rows_where
from pairsift.curation.io.atomic import atomic_write
from pairsift.curation.io.errors import reading
from pairsift.curation.io.parquet import read_table
from pairsift.curation.io.sql import quoted
from pairsift.curation.io.tables import as_text, concatenated, with_columns
from pairsift.curation.sources.columns import PROBLEM, find_column, listed
from pairsift.curation.sources.list_formats import binary_schema, table_reader
from pairsift.curation.sources.numbers import typed
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views, roles_of, rows_for_each_pair
from pairsift.schemas.columns import KeyReport
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.signals import Signal

KEYS = ("uid", "key", "image_id", "url", "path")
_EXAMPLES = 10
_KEY = "_key"


class KeyedTable:
    """A table's rows by the pairs that they match. It holds a DuckDB connection, so close it."""

    def __init__(self, dataset: Snapshot, path: Path, on: str | None) -> None:
        self._dataset, self._connection = dataset, open_views(dataset, None, dataset.added_named_in(on))
        with reading(path):
            self.on = self._load(path, [on] if on else KEYS)
        self.schema = self._connection.sql(f"SELECT * EXCLUDE {_KEY} FROM given LIMIT 0").to_arrow_table().schema
        self.report = self._match()
        if not self.report.matched_pairs:
            example = "".join(f", such as {key[:80]!r}" for key in self.report.unmatched_examples[:1])
            raise PairsiftError(f"No pair of {dataset.root} has one of the table's values of {self.on}{example}.")

    def by_shard(self) -> Iterator[tuple[int, pa.Table]]:
        """The table's columns, with a row for each pair of each shard."""
        return rows_for_each_pair(self._connection, self._dataset, f"(SELECT * EXCLUDE {_KEY} FROM matched)", ROW_ID)

    def close(self) -> None:
        self._connection.close()

    def _load(self, path: Path, keys: Sequence[str]) -> str:
        """Make the table `given`. Returns the name of its key."""
        tables = table_reader(path, keys)()
        if binary_schema(path) is None:  # JSON can bring new columns at any row, and text has no types
            tables = iter([_with_types(concatenated([*tables, pa.table({})]), path, keys)])
        first = next(tables, pa.table({}))
        if (key := find_column(first.column_names, keys)) is None or first.num_columns < 2:
            raise PairsiftError(
                f"{path} needs a column {' or '.join(keys)}, and another. It has {listed(first.column_names)}. "
                "Name the key with --on."
            )

        def keyed(table: pa.Table) -> pa.Table:
            others = table.drop_columns(key)
            return others.rename_columns([name.lower() for name in others.column_names]).append_column(
                _KEY, pc.utf8_trim_whitespace(as_text(table[key]))
            )

        batches = (batch for table in chain([first], tables) for batch in keyed(table).to_batches())
        self._connection.from_arrow(pa.RecordBatchReader.from_batches(keyed(first).schema, batches)).create("given")
        return next(name for name in keys if find_column([key], [name]))

    def _match(self) -> KeyReport:
        """Make the table `matched`."""
        names = self._dataset.schema.names
        own = quoted(self.on.lower())
        is_hit_path = self.on == "path" and "path" not in further_names(names, roles_of(self._dataset))
        keys = (
            "unnest(list_distinct([url, if(input_file LIKE '%/', input_file || url, url)]))"
            if is_hit_path
            else f"regexp_replace({own}::TEXT, '^(\\d+)\\.0$', '\\1')"
        )
        with rows_where(
            self._connection, "wide_pairs", roles_of(self._dataset), None, f"{ROW_ID}, {keys} AS {_KEY}", "--on"
        ) as rows:
            rows.create("pair_keys")
        self._connection.execute(f"""
            CREATE TEMP TABLE repeated AS SELECT {_KEY}, count(DISTINCT given) > 1 AS disagree FROM given
                SEMI JOIN (SELECT {_KEY} FROM given GROUP BY {_KEY} HAVING count(*) > 1) USING ({_KEY}) GROUP BY {_KEY};
            CREATE TEMP TABLE matched AS FROM pair_keys JOIN (
                FROM given ANTI JOIN repeated USING ({_KEY})
                UNION ALL SELECT DISTINCT * FROM given SEMI JOIN (FROM repeated WHERE NOT disagree) USING ({_KEY})
            ) USING ({_KEY})
        """)

        def counted(rows: str) -> tuple[int, list[str]]:
            count, first = self._connection.sql(f"SELECT count(*), min({_KEY}, {_EXAMPLES}) FROM {rows}").fetchall()[0]
            return count, first or []

        matched = self._connection.sql(f"SELECT count(DISTINCT {ROW_ID}) FROM matched").fetchall()[0][0]
        unmatched, conflicts = (
            counted(f"(SELECT DISTINCT {_KEY} FROM given ANTI JOIN pair_keys USING ({_KEY}))"),
            counted("repeated WHERE disagree"),
        )
        return KeyReport(
            on=self.on,
            matched_pairs=matched,
            unmatched_pairs=self._dataset.pairs - matched,
            unmatched_keys=unmatched[0],
            unmatched_examples=unmatched[1],
            repeated_keys=counted("repeated")[0],
            conflicting_keys=conflicts[0],
            conflicting_examples=conflicts[1],
        )


def _with_types(table: pa.Table, path: Path, keys: Sequence[str]) -> pa.Table:
    if PROBLEM in table.column_names:
        if problems := table[PROBLEM].drop_null():
            raise PairsiftError(f"{path} has a row that cannot be read: {problems[0].as_py()}")
        table = table.drop_columns(PROBLEM)
    key = find_column(table.column_names, keys)
    texts = (field.name for field in table.schema if field.type == pa.string() and field.name != key)
    return with_columns(table, **{name: typed(table[name]) for name in texts})


class JoinedValues(Signal):
    """Values that the driver has matched to the pairs, and left in a file for each shard."""

    reads = ("key",)

    def __init__(self, folder: Path, writes: pa.Schema, fingerprint: str, digits: int) -> None:
        self.folder, self.writes, self.fingerprint, self._digits = folder, writes, fingerprint, digits

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        table = read_table(self.folder / f"{int(batch['key'][0].as_py()[: -self._digits])}.parquet")
        return table.take(pc.index_in(batch["key"], table[_KEY].combine_chunks())).combine_chunks().to_batches()[0]

    def stage(self, dataset: Snapshot, table: KeyedTable) -> None:
        for shard, values in table.by_shard():
            with atomic_write(self.folder / f"{shard}.parquet") as temporary:
                pq.write_table(values.append_column(_KEY, dataset.read(shard, ["key"])["key"]), temporary)
