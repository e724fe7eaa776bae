"""Working out a text list's separator, header and URL column from its first lines."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from pairsift.curation.io.tables import distinct_names
from pairsift.curation.sources.columns import CAPTION_NAMES, find_column
from pairsift.curation.sources.file_kinds import IMAGE_SUFFIXES
from pairsift.curation.sources.source import NotAList
from pairsift.schemas.errors import PairsiftError

SEPARATORS = ("\t", ",", ";", "|")
MAX_TITLE_LINES = 30
_IMAGE_ENDINGS = tuple(IMAGE_SUFFIXES)
# Flickr8k and Flickr30k number an image's captions: 1.jpg#0.
NUMBERED_IMAGE = rf"(?i)((?:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))}))(?:#\d+)?$"
_IMAGE_NAME = re.compile(NUMBERED_IMAGE)
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


@dataclass(frozen=True)
class Dialect:
    separator: str | None  # None for a plain list of URLs
    names: list[str]
    url_position: int
    lines_before_rows: int
    # Typed as "url, caption": the space belongs to the separator.
    spaced: bool = False


def is_url(cell: str) -> bool:
    return bool(_SCHEME.match(cell.strip(' "')))


def is_locator(cell: str) -> bool:
    """Whether a cell looks like a URL or the path of an image."""
    return is_url(cell) or bool(_IMAGE_NAME.search(cell.strip(' "')))


@cache
def _quoted_cell(separator: str) -> re.Pattern[str]:
    return re.compile(rf' *+"((?:[^"]++|"")*+)" *+(?={re.escape(separator)}|\Z)')


def split_cells(text: str, separator: str) -> list[str]:
    """Split as CSV does, except that a quote which does not enclose a whole cell is only a character."""
    cells, start = [], 0
    while start <= len(text):
        if quoted := _quoted_cell(separator).match(text, start):
            cells.append(quoted[1].replace('""', '"'))
            end = quoted.end()
        else:
            end = found if (found := text.find(separator, start)) >= 0 else len(text)
            cells.append(text[start:end])
        start = end + 1
    return cells


class Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]


def find_header(lines: Iterable[tuple[int, str]], known: Callable[[list[str]], int]) -> Header | None:
    """Of numbered lines, the one with the most `known` names, then the one with the most cells, then the first."""
    headers = (Header(number, each, split_cells(line, each)) for number, line in lines for each in SEPARATORS)
    return max(
        (header for header in headers if known(header.cells)),
        key=lambda header: (known(header.cells), len(_without_empty_end(header.cells)), len(header.cells)),
        default=None,
    )


def find_dialect(lines: Sequence[str], wanted: Sequence[str], label: str) -> Dialect:
    numbered = [(number, line) for number, line in enumerate(lines) if line.strip(' \t,;|"')]
    if not numbered:
        raise NotAList(f"{label} is empty. Give a list with a URL or path and a caption on each line.")
    if 4 * numbered[0][1].count("\0") > len(numbered[0][1]):
        raise PairsiftError(f"{label} is not UTF-8 text. Save it as UTF-8 CSV, or as Parquet.")
    body = [(number, line) for number, line in numbered if _holds_locator(line)]
    above = [entry for entry in numbered[:MAX_TITLE_LINES] if not body or entry[0] < body[0][0]]

    def roles_named(cells: list[str]) -> int:
        return bool(find_column(cells, wanted)) and 1 + bool(find_column(cells, CAPTION_NAMES))

    if found := find_header(reversed(above), roles_named):  # a title above the header may name a column too
        names, separator = distinct_names(_without_empty_end(found.cells)), found.separator
        spaced = lines[found.line].count(f"{separator} ") == len(names) - 1
        position = names.index(find_column(names, wanted) or "")
        return Dialect(separator if len(names) > 1 else None, names, position, found.line + 1, spaced)
    if not body:
        return _unknown_header(*numbered[0])
    if above and _names_columns_of(above[-1][1], body[0][1]):
        return _unknown_header(*above[-1])  # the error about its columns will list them
    return _headerless([line for _, line in body], body[0][0], label)


def _names_columns_of(line: str, row: str) -> bool:
    separator = max(SEPARATORS, key=line.count)
    named, cells = sum(bool(cell.strip()) for cell in split_cells(line, separator)), split_cells(row, separator)
    return max(2, len(_without_empty_end(cells))) <= named <= len(cells) and (
        separator == "\t" or not _is_one_url(cells)
    )


def _holds_locator(line: str) -> bool:
    return any(is_locator(cell) for cell in re.split(r"[\t,;|]", line))


def _without_empty_end(cells: list[str]) -> list[str]:
    return cells[: max((position for position, cell in enumerate(cells, 1) if cell.strip()), default=0)]


def _unknown_header(number: int, line: str) -> Dialect:
    separator = max(SEPARATORS, key=line.count)
    return Dialect(separator, distinct_names(split_cells(line, separator)), 0, number + 1)


def _headerless(body: Sequence[str], first_line: int, label: str) -> Dialect:
    for separator in SEPARATORS:
        rows = [cells for line in body if len(cells := split_cells(line, separator)) > 1]
        if separator != "\t":  # a URL may hold this character; then what follows it is no caption
            rows = [cells for cells in rows if not _is_one_url(cells)]
        if 2 * len(rows) < len(body):
            continue
        width = max(2, Counter(len(_without_empty_end(row)) for row in rows).most_common(1)[0][0])
        position = max(
            range(width),
            key=lambda column: sum(is_url(row[column]) + is_locator(row[column]) for row in rows if len(row) >= width),
        )
        if width != 2:
            raise PairsiftError(f"{label} has {width} columns and no header. Add a line that names them.")
        return Dialect(separator, ["caption", "url"] if position else ["url", "caption"], position, first_line)
    return Dialect(None, ["url"], 0, first_line)


def _is_one_url(cells: Sequence[str]) -> bool:
    spaced = any(" " in cell.strip() for cell in cells[1:])
    return is_url(cells[0]) and not spaced and not cells[0].lower().endswith(_IMAGE_ENDINGS)
