"""Drawing a batch's queries from the pairs that --where leaves, or from the user's file."""

from pathlib import Path

import pyarrow.parquet as pq

from pairsift.curation.encoders.phrases import phrase_embedder
from pairsift.curation.evaluation.labels import OWN_QUERY
from pairsift.curation.filters.conditions import ROW_ID, as_expression, rows_where
from pairsift.curation.index.queries import as_query, read_query_file
from pairsift.curation.io.atomic import atomic_write
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views, roles_of
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.index import HAS_VECTOR, ID_COLUMN, OTHER, Modality
from pairsift.schemas.verification import MOST_QUERIES, BatchOptions
from pairsift.schemas.verification_rows import SampledQuery

_MOST_IN_SLICE = 10_000_000


class Slice:
    """The view `slice`: the pairs that meet --where, with --by as their `value`. Close it."""

    def __init__(self, dataset: Snapshot, options: BatchOptions) -> None:
        dataset.require_complete(used := dataset.added_named_in(options.where, options.by))
        self.connection, self._seed = open_views(dataset, phrase_embedder(dataset.model, options), used), options.seed
        if not options.where and not options.audit:
            self.connection.execute("CREATE VIEW slice AS FROM pairs")
        else:
            self._choose(dataset, options)
        self.pairs, self.captioned = self.connection.sql("SELECT count(*), count(similarity) FROM slice").fetchall()[0]
        if not self.pairs:
            raise PairsiftError(f"No pair of {dataset.root} meets --where.")

    def sample(self, kind: Modality, count: int, best_first: bool = False, rows: str = "slice") -> list[SampledQuery]:
        """At random or by their best score, each with its own positives."""
        own, other = ID_COLUMN[kind], ID_COLUMN[OTHER[kind]]
        turn = "-max(similarity)" if best_first else f"md5('{self._seed} ' || {own})"
        found = self.connection.execute(f"""
            WITH sampled AS (
                SELECT {own}, {turn} AS turn FROM {rows} WHERE {HAS_VECTOR[kind]}
                GROUP BY {own} ORDER BY turn, {own} LIMIT {count}
            )
            SELECT {own}, list(DISTINCT {other} ORDER BY {other}) FILTER (similarity IS NOT NULL)
            FROM sampled JOIN {rows} USING ({own}) GROUP BY {own}, turn ORDER BY turn, {own}
        """).fetchall()
        return [{"kind": kind, "query": query, "positives": ids or [], "rankings": []} for query, ids in found]

    def save(self, path: Path) -> None:
        if self.pairs > _MOST_IN_SLICE:
            raise PairsiftError(f"--where leaves over {_MOST_IN_SLICE:,} pairs. Make a dataset of them with `select`.")
        with atomic_write(path) as temporary:
            pq.write_table(self.connection.sql("SELECT uid FROM slice").to_arrow_table(), temporary, compression="zstd")

    def close(self) -> None:
        self.connection.close()

    def _choose(self, dataset: Snapshot, options: BatchOptions) -> None:
        # Through text, a float32 0.7 is 0.7, as it is for a threshold in `select`, and not 0.69999999.
        value = f"{as_expression(options.by, dataset.schema.names)}::TEXT::DOUBLE" if options.audit else "NULL"
        wanted, roles = f"{ROW_ID} AS row_id, {value} AS value", roles_of(dataset)
        with rows_where(self.connection, "(FROM wide_pairs LIMIT 100)", roles, None, wanted, "--by") as few:
            few.fetchall()
        with rows_where(self.connection, "wide_pairs", roles, options.where, wanted) as rows:
            rows.create("chosen")
        self.connection.execute("""CREATE VIEW slice AS
            SELECT uid, image_id, caption_id, similarity, value FROM numbered_pairs JOIN chosen USING (row_id)""")


def queries_in(path: Path) -> list[SampledQuery]:
    texts = list(dict.fromkeys(" ".join(line.split()) for line in read_query_file(path)))
    if len(texts) > MOST_QUERIES:
        raise PairsiftError(f"{path} has over {MOST_QUERIES:,} queries. Use fewer.")
    if image := next((text for text in texts if not isinstance(as_query(text, path), str)), None):
        raise PairsiftError(f"{path} names an image, {image[:80]!r}. A batch takes only text queries.")
    return [{"kind": "captions", "query": OWN_QUERY + text, "positives": [], "rankings": []} for text in texts]
