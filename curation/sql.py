"""DuckDB connections with the settings that every query of ours wants."""

import glob
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import duckdb

MEMORY_LIMIT = "350MB"


def connect(spill_folder: Path) -> duckdb.DuckDBPyConnection:
    """For queries over a whole input, which spill to disk and do not grow in memory."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "temp_directory": str(spill_folder),
            "preserve_insertion_order": False,
            "memory_limit": MEMORY_LIMIT,
        }
    )
    # Each thread needs a share of the limit.
    threads = connection.sql("SELECT least(current_setting('threads'), 4)").fetchall()[0][0]
    connection.execute(f"SET threads = {threads}")
    with suppress(duckdb.InvalidInputException):  # refused in a notebook that could not show the bar anyway
        connection.execute("SET enable_progress_bar = false")
    return connection


def connect_sealed() -> duckdb.DuckDBPyConnection:
    """For expressions over tables in memory. It can reach no file and no network."""
    return duckdb.connect(config={"enable_external_access": False, "threads": 1})


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal_paths(paths: Iterable[Path]) -> list[str]:
    """DuckDB reads every path as a glob, and a folder may be called `run[2]`."""
    return [glob.escape(str(path)) for path in paths]
