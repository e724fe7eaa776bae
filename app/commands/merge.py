from typing import Annotated, Any

import typer

from pairsift.api import datasets as api
from pairsift.commands.flags import Destination, Json, flags_from
from pairsift.commands.summary import finish_with
from pairsift.schemas.options import RunOptions


@flags_from(RunOptions)
def command(
    datasets: Annotated[list[str], typer.Argument(metavar="DATASET...", help="Datasets embedded by the same model.")],
    output: Destination,
    as_json: Json = False,
    **options: Any,
) -> None:
    finish_with(api.merge(datasets, output, **options), as_json)
