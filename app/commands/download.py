from typing import Annotated, Any

import typer

from pairsift.api import ingest
from pairsift.commands.flags import Inputs, Json, flags_from
from pairsift.commands.summary import finish_after_fetching
from pairsift.img2dataset_flags import set_once, split_arguments
from pairsift.schemas.options import DownloadOptions

# Flags in img2dataset's spelling then arrive among the inputs.
SETTINGS = {"ignore_unknown_options": True}


@flags_from(DownloadOptions)
def command(
    inputs: Inputs,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="FOLDER", help="Folder to write or resume.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    inputs, theirs = split_arguments(inputs)
    if "save_additional_columns" in options:
        options["save_additional_columns"] = ",".join(options["save_additional_columns"]).split(",")
    for name, value in [*theirs.items(), *([("output", output)] if output else [])]:
        set_once(options, name, value)
    finish_after_fetching(ingest.download(inputs, **options), as_json)
