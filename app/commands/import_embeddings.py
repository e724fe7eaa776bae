from typing import Annotated, Any

import typer

from pairsift.api import collecting
from pairsift.commands.closing import close_with
from pairsift.commands.flags import Json, Output, flags_from
from pairsift.schemas.gallery_options import ImportOptions


@flags_from(ImportOptions)
def command(
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="clip-retrieval folders or DataComp .npz files.")
    ],
    output: Output,
    as_json: Json = False,
    **options: Any,
) -> None:
    close_with(collecting.import_embeddings(inputs, output, **options), as_json)
