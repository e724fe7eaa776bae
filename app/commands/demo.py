import shlex
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from pairsift import api
from pairsift.commands.closing import close_with
from pairsift.commands.flags import Json


def command(
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="FOLDER", help="Folder to work in.")
    ] = "pairsift-demo",
    as_json: Json = False,
) -> None:
    summary = api.demo(output)
    if as_json:
        close_with(summary, as_json)
        return
    dataset = Path(output, "dataset")
    Console().print(_rows(dataset))
    print(f"\nA pair is kept when its CLIP score is at least {summary.threshold}.\n")
    close_with(summary, as_json)
    read = f"import pandas; print(pandas.read_parquet({str(dataset / 'pairs')!r}))".replace("'", '"')
    print("\nTry next:")
    print(f"  python -c {shlex.quote(read)}")
    print(f"  pairsift search {shlex.quote(str(dataset))} 'a hot drink'")
    print(f"  pairsift serve {shlex.quote(str(dataset))}")
    print("  pairsift curate your-list.csv -o your-dataset     # columns: url, caption")
    print("  pairsift curate your-photos/ -o your-gallery")


def _rows(dataset: Path) -> Table:
    import pyarrow.parquet as pq

    rows = [row for part in ("pairs", "rejects") for row in pq.read_table(dataset / part).to_pylist()]
    table = Table("image", "caption", "score", "outcome", box=None, pad_edge=False)
    for row in sorted(rows, key=lambda row: row["input_row"]):
        score = "" if row["similarity"] is None else f"{row['similarity']:.3f}"
        outcome = row.get("reason", "kept")
        table.add_row(
            row["url"].rpartition("/")[2], row["caption"], score, outcome, style="green" if outcome == "kept" else ""
        )
    return table
