"""Arrow's own files: Feather, and the streams that Hugging Face datasets are saved as."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from pairsift.curation.io.files import is_remote, open_file
from pairsift.curation.io.parquet import BATCH_ROWS
from pairsift.curation.io.tables import plain_table

ARROW_SUFFIXES = (".arrow", ".arrows", ".feather", ".ipc")


def read_arrow(path: Path, columns: list[str] | None = None) -> Iterator[pa.Table]:
    with _opened(path) as reader:
        for batch in reader:
            batch = batch if columns is None else batch.select(columns)
            for start in range(0, len(batch), BATCH_ROWS):
                yield plain_table(batch[start : start + BATCH_ROWS])


def arrow_schema(path: Path) -> pa.Schema:
    with _opened(path) as reader:
        return plain_table(reader.schema.empty_table()).schema


@contextmanager
def _opened(path: Path) -> Iterator[pa.RecordBatchReader]:
    with open_file(path) if is_remote(path) else pa.memory_map(str(path)) as file:
        is_stream = file.read(6) != b"ARROW1"
        file.seek(0)
        if is_stream:
            yield pa.ipc.open_stream(file)
        else:
            whole = pa.ipc.open_file(file)
            yield pa.RecordBatchReader.from_batches(whole.schema, map(whole.get_batch, range(whole.num_record_batches)))
