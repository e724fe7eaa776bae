import json
from typing import Any

from pydantic import ByteSize
from rich.console import Console
from rich.table import Table

from pairsift import api
from pairsift.commands.flags import DatasetFolder, Json, flags_from
from pairsift.schemas.gallery_options import IndexOptions


@flags_from(IndexOptions)
def command(dataset: DatasetFolder, as_json: Json = False, **options: Any) -> None:
    reports = api.index(dataset, **options)
    if as_json:
        print(json.dumps({name: report.model_dump(exclude={"shards"}) for name, report in reports.items()}, indent=2))
        return
    table = Table("index", "items", "kind", "memory", "queries", "recall@10", "per second", box=None, pad_edge=False)
    for name, report in reports.items():
        about = [name, f"{report.items:,}", report.kind, ByteSize(report.index_bytes).human_readable(decimal=True)]
        for kind, tuning in report.tunings.items():
            recall = f"{tuning.recall:.3f} ± {tuning.recall_error:.3f}" if tuning.probes else "exact"
            table.add_row(
                *about, "text" if kind == "captions" else "image", recall, f"{tuning.queries_per_second:,.0f}"
            )
            about = [""] * len(about)
    Console().print(table)
    for name, report in reports.items():
        if report.kind != "exact":
            size = ByteSize(report.rescoring_bytes).human_readable(decimal=True)
            print(f"{name}: tuned on {report.tuned_on}, measured on others held out; rescores from {size} on disk.")
