from typing import Any

from pairsift.api import datasets
from pairsift.commands.flags import DatasetFolder, Destination, Json, flags_from
from pairsift.commands.summary import finish_with
from pairsift.schemas.dataset_options import SelectOptions


@flags_from(SelectOptions)
def command(dataset: DatasetFolder, output: Destination, as_json: Json = False, **options: Any) -> None:
    finish_with(datasets.select(dataset, output, **options), as_json)
