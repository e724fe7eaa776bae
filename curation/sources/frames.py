"""Tables in memory as inputs: pandas, Polars, Arrow and DuckDB, through the stream interface that they share."""

from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.curation.io.files import checksum
from pairsift.curation.io.tables import plain_table
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.inputs import TableInput


def save_table(table: TableInput, folder: Path) -> Path:
    """As a Parquet file that is named after its content, so that the same table resumes and another is appended."""
    path = folder / "table.parquet"
    try:
        reader = pa.RecordBatchReader.from_stream(table)
        with pq.ParquetWriter(path, plain_table(reader.schema.empty_table()).schema) as writer:
            for batch in reader:
                writer.write_table(plain_table(batch))
    except (pa.ArrowException, duckdb.Error, ValueError) as error:
        raise PairsiftError(f"The table cannot be read as Arrow data ({first_line(error)}).") from None
    return path.rename(folder / f"table-{checksum(path)[:16]}.parquet")
