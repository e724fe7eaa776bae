from typing import Annotated, Any

from pairsift.api import ingest
from pairsift.commands.flags import OUTPUT, InputFiles, Json, flags_from
from pairsift.commands.summary import finish_after_fetching
from pairsift.img2dataset_flags import set_once, split_arguments
from pairsift.schemas.options import DownloadOptions

# Flags in img2dataset's spelling then arrive among the inputs.
SETTINGS = {"ignore_unknown_options": True}


@flags_from(DownloadOptions)
def command(
    inputs: InputFiles,
    output: Annotated[str | None, OUTPUT] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    inputs, theirs = split_arguments(inputs)
    if "save_additional_columns" in options:
        options["save_additional_columns"] = ",".join(options["save_additional_columns"]).split(",")
    for name, value in [*theirs.items(), *([("output", output)] if output else [])]:
        set_once(options, name, value)
    finish_after_fetching(ingest.download(inputs, **options), as_json)
