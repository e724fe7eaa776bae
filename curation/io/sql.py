"""DuckDB connections with the settings that every query of ours wants."""

import glob
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import duckdb

from pairsift.curation.io.files import filesystem_of, is_remote
from pairsift.curation.io.scratch import scratch_path

_MEGABYTES, _ROWS_FOR_A_MEGABYTE = 350, 50_000


def connect(spill_folder: Path | None = None, memory: str = f"{_MEGABYTES}MB") -> duckdb.DuckDBPyConnection:
    """For queries over a whole input, which spill to disk and do not grow in memory."""
    if spill_folder is None or is_remote(spill_folder):
        spill_folder = scratch_path()  # DuckDB makes and removes it
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "temp_directory": str(spill_folder),
            "preserve_insertion_order": False,
            "memory_limit": memory,
        }
    )
    # Each thread needs a share of the limit.
    threads = connection.sql("SELECT least(current_setting('threads'), 4)").fetchall()[0][0]
    connection.execute(f"SET threads = {threads}")
    with suppress(duckdb.InvalidInputException):  # refused in a notebook that could not show the bar anyway
        connection.execute("SET enable_progress_bar = false")
    return connection


@contextmanager
def sparing_memory(connection: duckdb.DuckDBPyConnection, rows: int) -> Iterator[None]:
    """For queries over ids and numbers, which spill well. DuckDB would otherwise fill all that it is allowed."""
    ((before,),) = connection.sql("SELECT current_setting('memory_limit')").fetchall()
    connection.execute(f"SET memory_limit = '{max(_MEGABYTES, rows // _ROWS_FOR_A_MEGABYTE)}MB'")
    yield
    connection.execute(f"SET memory_limit = '{before}'")


def connect_sealed(threads: int = 1) -> duckdb.DuckDBPyConnection:
    """For expressions over tables in memory. It can reach no file and no network."""
    return _sealed_database(threads).cursor()


@cache
def _sealed_database(threads: int) -> duckdb.DuckDBPyConnection:
    """Starting one takes 40 ms. It holds no data and outlives jobs, so one query's fatal error must not disable it."""
    settings = {"enable_external_access": False, "disable_database_invalidation": True}
    return duckdb.connect(config={**settings, "threads": threads})


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal_paths(connection: duckdb.DuckDBPyConnection, paths: Iterable[Path]) -> list[str]:
    """DuckDB reads every path as a glob, and a folder may be called `run[2]`."""
    paths = list(paths)
    if paths and is_remote(paths[0]) and not connection.filesystem_is_registered(str(paths[0]).partition(":")[0]):
        from pairsift.curation.io.read_ahead import open_remote

        store = filesystem_of(paths[0])[0]
        sparing = type(store)(skip_instance_cache=True, **store.storage_options)
        sparing.open = partial(open_remote, store)
        connection.register_filesystem(sparing)
    # Its globs take a backslash for a slash. One that then matches nothing is opened as it is written.
    return [name if "\\" in name else glob.escape(name) for name in map(str, paths)]


def quoted_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
