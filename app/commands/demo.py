import shlex
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from pairsift.api import ingest
from pairsift.commands.flags import Json
from pairsift.commands.summary import finish_after_fetching

_NEXT = """
Try next. Training data:
  pairsift report {dataset} --thumbnails -o {report}
  pairsift export {dataset} -o {shards}
A gallery:
  pairsift search {dataset} 'a hot drink'
  pairsift serve {dataset}
Labels from people:
  pairsift verify export {dataset} -o {batch} --judgements 1
  pairsift verify serve {batch}
  pairsift verify import {batch} -o {labels}
  pairsift eval {dataset} --positives {labels}
Your own data: `pairsift curate list.csv -o dataset` (columns url and caption), or a folder of photos."""


def command(
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="FOLDER", help="The folder to work in.")
    ] = "pairsift-demo",
    as_json: Json = False,
) -> None:
    summary = ingest.demo(output)
    if as_json:
        finish_after_fetching(summary, as_json)
        return
    dataset = Path(output, "dataset")
    Console().print(_rows(dataset))
    print(f"\nA pair is kept when its CLIP score is at least {summary.threshold}.\n")
    finish_after_fetching(summary, as_json)
    quoted = shlex.quote(str(dataset))
    beside = {name: shlex.quote(str(Path(output, name))) for name in ("shards", "report.html", "batch", "labels")}
    print(_NEXT.format_map({"dataset": quoted, "report": beside.pop("report.html")} | beside))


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
