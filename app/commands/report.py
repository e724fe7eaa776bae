from typing import Annotated, Any

import typer

from pairsift.api import datasets
from pairsift.commands.flags import DatasetFolder, Json, flags_from
from pairsift.commands.printing import print_json
from pairsift.schemas.dataset_options import ReportOptions


@flags_from(ReportOptions)
def command(
    dataset: DatasetFolder,
    output: Annotated[
        str | None,
        typer.Option("-o", "--output", metavar="PATH", help="An .html file or a folder. [default: NAME-report.html]"),
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    paths = datasets.report(dataset, output, **options)
    if as_json:
        print_json(paths)
    else:
        print(f"Wrote {paths['report']} and {paths['card']}")
