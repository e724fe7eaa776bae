"""Which pairs and columns an export has."""

import numpy as np
from numpy.typing import NDArray

from pairsift.curation.encoders.phrases import phrase_embedder
from pairsift.curation.filters.conditions import ROW_ID, as_expression, own_names, rows_where
from pairsift.curation.store.dataset_layout import shard_schemas
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views, roles_of
from pairsift.schemas.base import flag
from pairsift.schemas.dataset_options import ExportOptions
from pairsift.schemas.errors import PairsiftError


class ExportedRows:
    """The table `chosen(row_id, new_caption)`, and the columns that go with its pairs. Close it."""

    def __init__(self, dataset: Snapshot, options: ExportOptions) -> None:
        self.dataset, self.has_new_captions, self.columns = dataset, bool(options.caption), further_columns(dataset)
        dataset.require_complete(used := dataset.added_named_in(options.where, options.caption))
        self.connection = open_views(dataset, phrase_embedder(dataset.model, options), used)
        caption = as_expression(options.caption, dataset.schema.names) if options.caption else "NULL"
        wanted = f"{ROW_ID} AS row_id, if(trim({caption}::TEXT) = '', NULL, {caption}::TEXT) AS new_caption"
        option = " or ".join(flag(name) for name in ("where", "caption") if getattr(options, name))
        with rows_where(self.connection, "wide_pairs", roles_of(dataset), options.where, wanted, option) as rows:
            rows.create("chosen")
        self.count, recaptioned = self.connection.sql("SELECT count(*), count(new_caption) FROM chosen").fetchall()[0]
        self.original_captions = self.count - recaptioned if options.caption else 0
        if not self.count:
            raise PairsiftError("No pair meets --where, so there is nothing to export.")

    def row_ids(self) -> NDArray[np.int64]:
        return np.sort(np.asarray(self.connection.sql("SELECT row_id FROM chosen").fetchnumpy()["row_id"]))

    def close(self) -> None:
        self.connection.close()


def further_columns(dataset: Snapshot) -> dict[str, str]:
    """The list's columns and the added ones, each with the name that it is exported under."""
    names, stored = dataset.schema.names, shard_schemas([])[0].names
    reserved = [*names, "image", "image_path", "status", "original_caption", "original_similarity"]
    own = {column: name for name, column in own_names(reserved, []).items() if not name.startswith("_")}
    return {name: own.get(name, name) for name in names if name not in stored}
