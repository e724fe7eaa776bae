from typing import Annotated, Any

import typer

from pairsift.api import columns
from pairsift.commands.column_summary import print_columns
from pairsift.commands.flags import DatasetFolder, Json, flags_from
from pairsift.schemas.columns import ScoreOptions


@flags_from(ScoreOptions)
def command(
    dataset: DatasetFolder,
    name: Annotated[
        str,
        typer.Argument(metavar="NAME", help="The new column's name, or a built-in signal: contrast, nsfw or phash."),
    ],
    as_json: Json = False,
    **options: Any,
) -> None:
    print_columns(columns.score(dataset, name, **options), as_json)
