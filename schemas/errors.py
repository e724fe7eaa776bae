class PairsiftError(Exception):
    """A problem that the user can fix. The message is one line and says what to do."""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote."""
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__
