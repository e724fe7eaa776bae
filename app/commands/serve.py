from typing import Any

from pairsift.api import galleries
from pairsift.commands.flags import DatasetFolder, Json, flags_from
from pairsift.commands.printing import announcer
from pairsift.schemas.gallery_options import ServeOptions


@flags_from(ServeOptions)
def command(dataset: DatasetFolder, as_json: Json = False, **options: Any) -> None:
    galleries.serve(dataset, announcer(as_json), **options)
