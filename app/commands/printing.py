"""What commands print. Cells may be untrusted text, so none is read as markup."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pairsift.calls import announce
from pairsift.cli_text import printable


def print_json(document: Any) -> None:
    print(json.dumps(to_jsonable_python(document, bytes_mode="hex", inf_nan_mode="null", fallback=str), indent=2))


def print_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table, console = Table(box=None, pad_edge=False), Console()
    for name in header:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text("" if cell is None else printable(str(cell))) for cell in row))
    (console if console.is_terminal else Console(width=10_000)).print(table)


def announcer(as_json: bool) -> Callable[[str], None]:
    return (lambda address: print(json.dumps({"url": address}), flush=True)) if as_json else announce
