"""`select`'s rules, each a query that adds to the verdicts."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from pairsift.curation.encoders.phrases import phrase_embedder
from pairsift.curation.filters.conditions import ROW_ID, as_expression, rows_where
from pairsift.curation.io.parquet import read_table
from pairsift.curation.io.shared_keys import shard_groups
from pairsift.curation.io.shuffle import Shuffler
from pairsift.curation.io.sql import quoted_text, sparing_memory
from pairsift.curation.shards.deriving import verdicts_path
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.stored_shard import StoredShard
from pairsift.curation.store.views import open_views, roles_of
from pairsift.curation.subsets.near_copies import require_usable_rule, rule_for
from pairsift.curation.subsets.top_fraction import last_in_top
from pairsift.curation.subsets.verdicts import Verdicts
from pairsift.schemas.dataset_options import RuleEffect, SelectionPreview, SelectOptions
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.reasons import Reason
from pairsift.schemas.tables import SOURCE_PREFIX


class Rule(NamedTuple):
    name: str
    apply: Callable[[], None]


class Selection:
    """It holds a DuckDB connection, so close it."""

    def __init__(self, dataset: Snapshot, others: dict[str, Snapshot], options: SelectOptions) -> None:
        self._dataset, self._others, self._options = dataset, others, options
        if options.dedup or others:
            require_usable_rule(options.cosine, dataset, *others.values())
        dataset.require_complete(used := dataset.added_named_in(*options.where, options.by, *options.caps))
        self._connection = open_views(dataset, phrase_embedder(dataset.model, options), used)
        self.verdicts = Verdicts(self._connection, dataset)

    def check(self) -> None:
        """On a few rows, so that a mistyped rule does not claim the output folder."""
        few = "(FROM wide_pairs LIMIT 100)"
        for condition in self._options.where:
            self._find("passing", "--where", condition=condition, rows=few)
        self._find("ranked", "--by", f"{self._expression(self._options.by)}::DOUBLE", rows=few)
        for column in self._options.caps:
            self._find("grouped", "--cap-per", self._expression(column), rows=few)

    def apply(self, shuffler: Shuffler) -> None:
        for rule in self._rules(shuffler):
            rule.apply()

    def preview(self, shuffler: Shuffler) -> SelectionPreview:
        rules, pairs, left = self._rules(shuffler), self._dataset.pairs, []
        for rule in rules:
            rule.apply()
            left.append(pairs - len(self.verdicts))
        effects = []
        for rule, before, after in zip(rules, [pairs, *left], left, strict=False):
            if before < pairs:
                self.verdicts.clear()
                rule.apply()
            alone = len(self.verdicts) if before < pairs else before - after
            effects.append(RuleEffect(rule=rule.name, alone=alone, in_turn=before - after, left=after))
        return SelectionPreview(pairs=pairs, kept=left[-1], rules=effects)

    def close(self) -> None:
        self._connection.close()

    def _rules(self, shuffler: Shuffler) -> list[Rule]:
        options = self._options
        named: list[tuple[object, str, Callable[[str], None]]] = [
            *((True, f"--where {each}", partial(self._where, each)) for each in options.where),
            (options.threshold is not None, f"--threshold {options.threshold}", self._threshold),
            (
                options.top_fraction,
                f"--top-fraction {options.top_fraction} --by {options.by}",
                partial(self._top, shuffler),
            ),
            *(
                (True, f"--exclude {name}", partial(self._exclude, shuffler, other))
                for name, other in self._others.items()
            ),
            (options.dedup, "--dedup", partial(self._dedup, shuffler)),
            *((True, f"--cap-per {own}={most}", partial(self._cap, own, most)) for own, most in options.caps.items()),
            (options.sample, f"--sample {options.sample or 0:.10g}", self._sample),
        ]
        # A rule is given its name as SQL, for its rejects' `detail`.
        return [Rule(name, partial(apply, quoted_text(name[:300]))) for is_given, name, apply in named if is_given]

    def _expression(self, given: str) -> str:
        return as_expression(given, self._dataset.schema.names)

    def _find(
        self, table: str, option: str, value: str = "NULL", condition: str | None = None, rows: str = "wide_pairs"
    ) -> None:
        """Make a table of `row_id` and `value` from SQL that the user gave."""
        self._connection.execute(f"DROP TABLE IF EXISTS {table}")
        wanted = f"{ROW_ID} AS row_id, {value} AS value"
        with rows_where(self._connection, rows, roles_of(self._dataset), condition, wanted, option) as found:
            found.create(table)

    def _rank(self) -> None:
        self._find("ranked", "--by", f"nullif({self._expression(self._options.by)}::DOUBLE, 'NaN'::DOUBLE)")

    def _where(self, condition: str, name: str) -> None:
        self._find("passing", "--where", condition=condition)
        self.verdicts.drop("numbered_pairs ANTI JOIN passing USING (row_id)", Reason.CONDITION, name)

    def _threshold(self, name: str) -> None:
        self.verdicts.drop("numbered_pairs WHERE similarity IS NULL", Reason.NO_CAPTION, name)
        low = f"numbered_pairs WHERE similarity::DOUBLE < {self._options.threshold!r}::DOUBLE"
        self.verdicts.drop(low, Reason.LOW_SIMILARITY, name)

    def _top(self, shuffler: Shuffler, name: str) -> None:
        self._rank()
        count = round((self._options.top_fraction or 0) * self._dataset.pairs)
        by_score = self._options.by.lower() == "similarity"
        self.verdicts.drop("ranked WHERE value IS NULL", Reason.NO_CAPTION if by_score else Reason.NOT_IN_TOP, name)
        self.verdicts.drop(
            self._beyond(shuffler, count), Reason.LOW_SIMILARITY if by_score else Reason.NOT_IN_TOP, name
        )

    def _beyond(self, shuffler: Shuffler, count: int) -> str:
        """SQL for the rows after the first `count`. An expression may span rows, so workers rank only by a column."""
        dataset, by = self._dataset, self._options.by.lower()
        column = next((name for name in (by, SOURCE_PREFIX + by) if name in dataset.schema.names), None)
        kind = dataset.schema.field(column).type if column else pa.null()
        groups = shard_groups(dataset.shards, dataset.sizes.__getitem__)
        if not (column and count and len(groups) > 1 and (pa.types.is_floating(kind) or pa.types.is_integer(kind))):
            order = "numbered_pairs JOIN ranked USING (row_id) ORDER BY value DESC NULLS LAST, uid, row_id"
            return f"(SELECT row_id FROM {order} OFFSET {count})"
        self._connection.register("last", last_in_top(shuffler, dataset, groups, column, count))
        return """(
            SELECT row_id FROM ranked WHERE value < (SELECT value FROM last) UNION ALL
            SELECT row_id FROM numbered_pairs SEMI JOIN (FROM ranked SEMI JOIN last USING (value)) USING (row_id)
            WHERE (uid, row_id) > (SELECT (uid, row_id) FROM last)
        )"""

    def _exclude(self, shuffler: Shuffler, other: Snapshot, name: str) -> None:
        from pairsift.curation.subsets.duplicates import near_copies_of
        from pairsift.curation.subsets.image_groups import ImageGroups

        connection, detail = self._connection, f"{name} || ': like its image ' || original"
        with open_views(other) as theirs:
            images = theirs.sql("SELECT row_id AS theirs, sha256, image_id AS original FROM numbered_pairs")
            connection.register("theirs", images.to_arrow_table())
        same = (
            "numbered_pairs JOIN (SELECT sha256, min(original) AS original FROM theirs GROUP BY sha256) USING (sha256)"
        )
        self.verdicts.drop(same, Reason.EXCLUDED, detail)
        if other.pairs and self._dataset.pairs and (rule := rule_for(self._options.cosine, self._dataset, other)):
            firsts = "SELECT min(row_id) AS row_id FROM remaining GROUP BY image_id, sha256"
            ours = ImageGroups.of(shuffler, connection, self._dataset, firsts)
            connection.register("alike", near_copies_of(shuffler, other, self._dataset, ours, rule))
            alike = """(SELECT image_id, min(original) AS original FROM alike JOIN numbered_pairs USING (row_id)
                JOIN theirs USING (theirs) GROUP BY image_id)"""
            self.verdicts.drop(f"numbered_pairs JOIN {alike} USING (image_id)", Reason.EXCLUDED, detail)

    def _dedup(self, shuffler: Shuffler, _: str) -> None:
        from pairsift.curation.subsets.duplicates import find_copies

        rule = rule_for(self._options.cosine, self._dataset)
        with sparing_memory(self._connection, self._dataset.pairs):
            find_copies(shuffler, self._connection, self._dataset, "remaining", rule)
            for reason, exact in ((Reason.DUPLICATE, True), (Reason.NEAR_DUPLICATE, False)):
                rows = f"numbered_pairs JOIN copies USING (image_id) WHERE exact = {exact}"
                self.verdicts.drop(rows, reason, "'of image ' || original")

    def _cap(self, column: str, most: int, name: str) -> None:
        """A pair with no value is in no group."""
        self._rank()
        self._find("grouped", "--cap-per", self._expression(column))
        rows = f"""(SELECT row_id FROM remaining JOIN ranked USING (row_id) JOIN grouped USING (row_id)
            WHERE nullif(grouped.value::TEXT, '') IS NOT NULL
            QUALIFY {most} < row_number()
                OVER (PARTITION BY grouped.value ORDER BY ranked.value DESC NULLS LAST, uid))"""
        self.verdicts.drop(rows, Reason.OVER_CAP, name)

    def _sample(self, name: str) -> None:
        sample, left = self._options.sample or 0, self._dataset.pairs - len(self.verdicts)
        order = f"md5('{self._options.seed} ' || uid), row_id"
        rest = (
            f"(SELECT row_id FROM remaining ORDER BY {order} OFFSET {round(sample * left if sample < 1 else sample)})"
        )
        self.verdicts.drop(rest, Reason.NOT_SAMPLED, name)


def require_same_verdicts(parent: Snapshot, folder: OutputFolder, shards: Collection[int]) -> None:
    """For shards that an earlier run wrote. A condition can read other files, and those may have changed since."""
    for shard in parent.shards.keys() & shards:
        verdicts = read_table(verdicts_path(folder, shard), ["reason"])["reason"].to_pylist()
        rejects = read_table(StoredShard(folder, shard).rejects, ["key", "reason"])
        stored = dict(zip(*(column.to_pylist() for column in rejects.columns), strict=True))
        for key, reason in zip(parent.read(shard, ["key"])["key"].to_pylist(), verdicts, strict=True):
            if (key in stored) != bool(reason) and stored.get(key) != Reason.TAKEN_DOWN:
                folder.clear_staging()
                raise PairsiftError(
                    f"The rules now keep other rows than when {folder.root} was made: one reads a file that has "
                    "changed, or a column that has, or is random, or pairsift was upgraded. Use a new folder."
                )
