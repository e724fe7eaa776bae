"""Files, object stores, DuckDB, Arrow helpers and subprocesses. Knows nothing of datasets."""
