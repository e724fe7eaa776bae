from typing import Any

from pydantic import ByteSize

from pairsift.api import galleries
from pairsift.commands.flags import DatasetFolder, Json, flags_from
from pairsift.commands.printing import print_json, print_table
from pairsift.schemas.gallery_options import IndexOptions


@flags_from(IndexOptions)
def command(dataset: DatasetFolder, as_json: Json = False, **options: Any) -> None:
    reports = galleries.index(dataset, **options)
    if as_json:
        print_json(
            {
                name: report.model_dump(exclude={"shards", "files", "sizes", "part_starts", "code_files"})
                for name, report in reports.items()
            }
        )
        return
    rows = []
    for name, report in reports.items():
        about = [name, f"{report.items:,}", report.kind, ByteSize(report.index_bytes).human_readable(decimal=True)]
        for kind, tuning in report.tunings.items():
            recall = f"{tuning.recall:.3f} ± {tuning.recall_error:.3f}" if tuning.probes else "exact"
            speed = f"{tuning.queries_per_second:,.0f}" if tuning.queries_per_second else "not measured"
            rows.append([*about, "text" if kind == "captions" else "image", recall, speed])
            about = [""] * len(about)
    print_table(("index", "items", "kind", "memory", "queries", "recall@10", "per second"), rows)
    for name, report in reports.items():
        if report.kind != "exact":
            size = ByteSize(report.rescoring_bytes).human_readable(decimal=True)
            print(f"{name}: tuned on {report.tuned_on} and measured on held-out ones. It also reads {size} from disk.")
