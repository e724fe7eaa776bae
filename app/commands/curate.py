from typing import Annotated, Any

import typer

from pairsift import api
from pairsift.commands.closing import close_with
from pairsift.commands.flags import Inputs, Json, flags_from
from pairsift.schemas.options import CurateOptions


@flags_from(CurateOptions)
def command(
    inputs: Inputs,
    output: Annotated[str, typer.Option("-o", "--output", metavar="DATASET", help="Folder to write or resume.")],
    as_json: Json = False,
    **options: Any,
) -> None:
    close_with(api.curate(inputs, output, **options), as_json)
