"""Added columns: columns/NAME.json, and in columns/NAME/ a Parquet file for each shard, with commits of its own.

A file has a row for each pair that its shard had when it was written. If the shard has been revised since, a value
still holds for the pair with the same key, uid, image and caption.
"""

import json
import zlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import ValidationError

from pairsift.curation.io.atomic import atomic_write_text
from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import arrow_input, checksum, file_sizes, make_folder, read_record, remove_tree
from pairsift.curation.io.parquet import read_table, write_parquet
from pairsift.curation.io.tables import conform
from pairsift.curation.store.folder import DamagedRecord, OutputFolder, shard_name
from pairsift.curation.store.source_columns import decode_schema
from pairsift.curation.store.stored_shard import StoredShard
from pairsift.schemas.columns import ColumnRecord
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.manifest import KEPT

# A hash of the pair that a value was computed for. It is null in a row that has no value yet.
PAIR_HASH = "_pair"
_IDENTITY = ["uid", "sha256", "caption"]


class PairsFile(NamedTuple):
    """A committed shard's pairs."""

    stored: StoredShard
    sha256: str

    def identities(self) -> pa.Table:
        """Each pair's `key` and PAIR_HASH."""
        with reading(self.stored.pairs):
            rows = read_table(self.stored.pairs, ["key", *_IDENTITY])
        texts = pc.binary_join_element_wise(*rows.select(_IDENTITY).columns, "\n", null_handling="replace")
        hashes = np.fromiter(map(zlib.crc32, texts.cast(pa.binary()).to_pylist()), np.int64, len(rows))
        return pa.table({"key": rows["key"], PAIR_HASH: hashes})


@dataclass(frozen=True)
class AddedColumns:
    """The columns that one command added to the dataset in `root`."""

    root: Path
    record: ColumnRecord

    @property
    def folder(self) -> OutputFolder:
        return OutputFolder(own := self.root / "columns" / self.record.name, own)

    @property
    def schema(self) -> pa.Schema:
        return decode_schema(self.record.arrow_schema)

    def path(self, shard: int) -> Path:
        return self.folder.root / f"{shard_name(shard)}.parquet"

    def read(self, pairs: PairsFile, count: int) -> pa.Table:
        """The columns and PAIR_HASH, with a row for each of the `count` pairs that a shard has now."""
        schema, path = self.schema.append(pa.field(PAIR_HASH, pa.int64())), self.path(pairs.stored.shard)
        if (footer := self._footer(pairs.stored.shard)) is None:
            return pa.table([pa.nulls(count, field.type) for field in schema], schema=schema)
        with reading(path):
            if footer["pairs_sha256"] == pairs.sha256:
                return conform(read_table(path, schema.names), schema)
            table, now = read_table(path), pairs.identities()
        positions = pc.index_in(now["key"], table["key"].combine_chunks())
        holds = pc.equal(table[PAIR_HASH].take(positions), now[PAIR_HASH])
        return conform(table, schema).take(pc.if_else(holds, positions, None))

    def missing(self, pairs: PairsFile, count: int) -> int:
        """How many of a shard's pairs have no value yet."""
        footer = self._footer(pairs.stored.shard)
        if footer and footer["pairs_sha256"] == pairs.sha256:
            return int(footer["missing"])
        return int(self.read(pairs, count)[PAIR_HASH].null_count)

    def is_aligned(self, pairs: PairsFile) -> bool:
        """Whether the shard's file is for exactly these pairs."""
        return (footer := self._footer(pairs.stored.shard)) is not None and footer["pairs_sha256"] == pairs.sha256

    def commit(self, pairs: PairsFile, generation: int, values: pa.Table, present: NDArray[np.bool_]) -> None:
        """`values` has a row for each pair, and `present` says which of those count."""
        identities, shard, missing = pairs.identities(), pairs.stored.shard, int((~present).sum())
        own = {"key": identities["key"], PAIR_HASH: pc.if_else(present, identities[PAIR_HASH], None)}
        footer = {"pairs_sha256": pairs.sha256, "fingerprint": self.record.fingerprint, "missing": missing}
        table = pa.table(
            own | {name: values[name] for name in self.schema.names}, metadata={"pairsift": json.dumps(footer)}
        )
        with self.folder.attempt(shard) as attempt:
            write_parquet(table, attempt / (name := self.path(shard).name), compression="zstd", use_dictionary=False)
            facts = {"counts": {KEPT: len(table) - missing}, "threshold": None, "exact": True, "seconds": {}}
            self.folder.commit(attempt, [name], shard=shard, generation=generation, **facts)

    def damaged_shards(self) -> list[int]:
        """Those whose file is not the one that was committed."""

        def is_damaged(shard: int, generation: int) -> bool:
            with suppress(DamagedRecord, FileNotFoundError):
                if commit := self.folder.commit_of(shard, generation):
                    return [checksum(self.path(shard))] != [file.sha256 for file in commit.files.values()]
            return True

        return [shard for shard, generation in self.folder.generations().items() if is_damaged(shard, generation)]

    def tidy(self) -> dict[int, int]:
        """Clear what killed runs left and what is damaged. Returns each shard's next generation. Hold the lock."""
        self.folder.clear_staging()
        for shard in self.damaged_shards():
            self.path(shard).unlink(missing_ok=True)
        return defaultdict(int, {shard: generation + 1 for shard, generation in self.folder.generations().items()})

    def save(self) -> None:
        make_folder(self.folder.root)
        atomic_write_text(self.root / "columns" / f"{self.record.name}.json", self.record.model_dump_json(indent=2))

    def delete(self) -> None:
        remove_tree(self.folder.root)
        (self.root / "columns" / f"{self.record.name}.json").unlink(missing_ok=True)

    def _footer(self, shard: int) -> dict[str, Any] | None:
        path = self.path(shard)
        try:
            footer: dict[str, Any] = json.loads(pq.read_metadata(arrow_input(path)).metadata[b"pairsift"])
        except FileNotFoundError:
            return None
        except pa.ArrowInvalid, KeyError, TypeError, ValueError:
            raise PairsiftError(f"{path} is damaged. Run the command that added the column again.") from None
        return footer if footer["fingerprint"] == self.record.fingerprint else None


def read_added_columns(root: Path) -> dict[str, AddedColumns]:
    """By their records' names, in the order in which they were added."""
    records = []
    for path in (root / "columns" / name for name in file_sizes(root / "columns") if name.endswith(".json")):
        try:
            records.append(ColumnRecord.model_validate_json(read_record(path)))
        except ValidationError:
            raise PairsiftError(f"{path} is damaged. Delete it, and add that column again.") from None
    return {record.name: AddedColumns(root, record) for record in sorted(records, key=lambda record: record.number)}
