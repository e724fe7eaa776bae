import json
from typing import Any

from pairsift import api
from pairsift.commands.flags import DatasetFolder, Json, flags_from
from pairsift.schemas.gallery_options import ServeOptions


@flags_from(ServeOptions)
def command(dataset: DatasetFolder, as_json: Json = False, **options: Any) -> None:
    if as_json:
        options["on_ready"] = lambda address: print(json.dumps({"url": address}), flush=True)
    api.serve(dataset, **options)
