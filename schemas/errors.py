import errno


class PairsiftError(Exception):
    """A problem that the user can fix. The message is one line and says what to do."""


class OptionError(PairsiftError):
    """A mistake in the options. Its message names keywords, and `with_flags` says the same for the command line."""

    def __init__(self, message: str, with_flags: str = "") -> None:
        super().__init__(message)
        self.with_flags = with_flags or message


class UnknownOption(OptionError, TypeError):
    """It is also the TypeError that Python raises for an unknown keyword."""


def given_twice(name: str, first: object, second: object) -> PairsiftError:
    return PairsiftError(f"{name} was given twice, as {first} and as {second}. Give it once.")


def is_storage_error(error: BaseException) -> bool:
    """Whether a disk or an object store failed. The stores' clients do not all raise OSError."""
    library = type(error).__module__.partition(".")[0]
    through_duckdb = library == "_duckdb" and type(error).__name__ in ("IOException", "Error")
    return isinstance(error, OSError) or through_duckdb or library in ("botocore", "aiobotocore", "aiohttp", "gcsfs")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryException"  # DuckDB's


def is_shortage(error: BaseException) -> bool:
    """Whether this machine ran out of descriptors or memory, which says nothing about a file or a server."""
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote within a sentence. DuckDB passes on a store's with its traceback."""
    lines = [line for line in str(error).strip().splitlines() if line and not line.startswith((" ", "Traceback ("))]
    return lines[0][:200].rstrip(".") if lines else type(error).__name__
