from typing import Annotated, Any

import typer

from pairsift.api import ingest
from pairsift.commands.flags import Destination, Json, flags_from
from pairsift.commands.summary import finish_with
from pairsift.schemas.gallery_options import ImportOptions


@flags_from(ImportOptions)
def command(
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="clip-retrieval folders or DataComp .npz files.")
    ],
    output: Destination,
    as_json: Json = False,
    **options: Any,
) -> None:
    finish_with(ingest.import_embeddings(inputs, output, **options), as_json)
