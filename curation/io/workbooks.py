"""An Excel workbook as CSV, so that every reader of text tables takes one."""

import csv
import io
import warnings
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import Any

from pairsift.curation.io.files import open_file
from pairsift.schemas.errors import PairsiftError, first_line

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
MAX_UNPACKED_BYTES = 2_000_000_000


def workbook_as_csv(path: Path) -> bytes:
    status = path.stat()
    return _converted(path, status.st_mtime, status.st_size)


@lru_cache(maxsize=1)  # a list is opened several times
def _converted(path: Path, _modified: float, _size: int) -> bytes:
    import openpyxl

    try:
        with open_file(path) as file, warnings.catch_warnings(action="ignore"):
            if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES:,} bytes")
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {sheet.title: text for sheet in workbook.worksheets if (text := _as_csv(sheet))}
    except OSError:
        raise
    except Exception as error:  # the zip and XML parsers raise many unrelated types
        raise PairsiftError(f"Cannot read {path} ({first_line(error)}). Open it and save it as CSV.") from None
    if len(sheets) > 1:
        raise PairsiftError(f"{path} has several sheets ({', '.join(sheets)}). Save the one that you mean as CSV.")
    return "".join(sheets.values()).encode(errors="replace")


def _as_csv(sheet: Any) -> str:
    sheet.reset_dimensions()  # some programs state a wrong size
    rows = (["" if value is None else _text(value) for value in row] for row in sheet.iter_rows(values_only=True))
    filled = [row[: max(n for n, cell in enumerate(row, 1) if cell)] for row in rows if any(row)]
    width = max(map(len, filled), default=0)
    csv.writer(text := io.StringIO()).writerows(row + [""] * (width - len(row)) for row in filled)
    return text.getvalue()


def _text(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
