from typing import Annotated, Any

import typer

from pairsift.api import columns
from pairsift.commands.column_summary import print_columns
from pairsift.commands.flags import DatasetFolder, Json, flags_from
from pairsift.schemas.columns import JoinOptions


@flags_from(JoinOptions)
def command(
    dataset: DatasetFolder,
    table: Annotated[str, typer.Argument(metavar="TABLE", help="A Parquet, CSV, JSON, Arrow or .xlsx file.")],
    as_json: Json = False,
    **options: Any,
) -> None:
    print_columns(columns.join(dataset, table, **options), as_json)
