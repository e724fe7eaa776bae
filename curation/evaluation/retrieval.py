"""`eval`: rank a dataset's whole gallery for each labelled query, a block of queries at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np

from pairsift.curation.evaluation.labels import OWN_QUERY, LabelFiles, Labels, labels_of
from pairsift.curation.evaluation.metrics import RECALLS, QueryScore, ranks_of, score_query, summarise, total
from pairsift.curation.index.exact import Floats, widened
from pairsift.curation.index.hubness import Correction
from pairsift.curation.index.items import all_items
from pairsift.curation.ranking.ranker import Ranker, item_of
from pairsift.curation.ranking.reranker import Item
from pairsift.curation.ranking.texts import embed_texts
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.evaluation import BenchmarkResult, EvalOptions, EvalResult
from pairsift.schemas.index import MODALITIES, OTHER, Modality
from pairsift.schemas.reasons import Reason

DIRECTION: dict[Modality, Literal["t2i", "i2t"]] = {"captions": "t2i", "images": "i2t"}
MOST_PAIRS = 1_000_000
_SCORES_IN_BLOCK, _FOLDS = 8_000_000, 5
_BENCHMARK_NAMES = {"original": "coco_5k"}
# For each set of labels and modality of query, the score of each query.
Scores = dict[tuple[str, Modality], dict[str, QueryScore]]


@dataclass
class _Side:
    items: list[Item]
    penalties: Floats

    def only(self, ids: set[str]) -> _Side:
        rows = [row for row, item in enumerate(self.items) if item.name in ids]
        return _Side([self.items[row] for row in rows], self.penalties[rows])


class Evaluation:
    def __init__(self, dataset: Snapshot, files: LabelFiles, options: EvalOptions) -> None:
        if (dataset.require_pairs().pairs if files.slice is None else len(files.slice)) > MOST_PAIRS:
            raise PairsiftError(f"{dataset.root} has over {MOST_PAIRS:,} pairs. Evaluate a `pairsift select --sample`.")
        if options.hubness and not options.bank:
            raise PairsiftError(
                "In eval, --hubness needs --bank with another dataset, so that it does not see the queries."
            )
        self._dataset, self._files, self._options, self._ranker = dataset, files, options, Ranker(dataset, options)
        self._notes: list[str] = []
        with open_views(dataset) as connection:
            rows = "pairs"
            if files.slice is not None:
                connection.register("chosen", files.slice)
                rows = "pairs SEMI JOIN chosen USING (uid)"
            query = f"SELECT image_id, if(similarity IS NULL, NULL, caption_id) FROM {rows}"
            self.rows: list[tuple[str, str | None]] = connection.execute(query).fetchall()
        self._pairs = [(image, caption) for image, caption in self.rows if caption is not None]
        asked = (query for labels in files.sets.values() for query in labels["captions"] if query.startswith(OWN_QUERY))
        self._own_queries = sorted(set(asked) - {caption for _, caption in self._pairs})
        if files.slice is not None:
            if not self.rows:
                raise PairsiftError(f"{dataset.root} has none of the pairs that these labels were collected among.")
            self._notes.append(f"Only the {len(self.rows):,} pairs that the batch's --where chose were ranked.")
        if not self._pairs and not self._own_queries:
            raise PairsiftError(f"{dataset.root} has no captions, so there is nothing to evaluate.")

    def run(self) -> EvalResult:
        files = self._files
        self._note_flattery()
        sides = {modality: self._side(modality) for modality in MODALITIES}
        sets, own = self._label_sets(files, sides), labels_of(self._pairs)["captions"]

        def among(captions: list[str]) -> dict[Modality, _Side]:
            images = {image for caption in captions for image in own.get(caption, ())}
            return {"captions": sides["captions"].only(set(captions)), "images": sides["images"].only(images)}

        scores = self._score(among(files.test_captions) if files.test_captions else sides, sets)
        if files.test_captions and "coco_5k" in sets:
            for fold in np.array_split(files.test_captions, _FOLDS):
                for key, found in self._score(among(fold.tolist()), {"coco_1k": sets["coco_5k"]}).items():
                    scores.setdefault(key, {}).update(found)
        names = dict.fromkeys(name for name, _ in scores)
        results = {name: self._summary(name, scores, sides["images"], own) for name in names}
        main = "eccv" if "eccv" in results else list(sets)[-1]
        model = self._dataset.model.name
        return {**results[main], "labels": main, "benchmarks": results, "model": model, "notes": self._notes}

    def _note_flattery(self) -> None:
        if dropped := self._dataset.counts[Reason.LOW_SIMILARITY]:
            self._notes.append(
                f"{dropped:,} pairs were dropped by a score threshold, which flatters the model that scored them. "
                "Evaluate on a dataset curated with --threshold none."
            )
        if (record := getattr(self._ranker.reranker, "record", None)) and record.dataset_digest == self._dataset.digest:
            self._notes.append("The adapter was trained on these pairs, which flatters it. Evaluate on other pairs.")

    def _label_sets(self, files: LabelFiles, sides: dict[Modality, _Side]) -> dict[str, Labels]:
        present = {kind: {item.name for item in side.items} for kind, side in sides.items()}
        present["captions"].update(self._own_queries)
        sets = {} if files.test_captions or not self._pairs else {"pairs": labels_of(self._pairs)}
        sets |= {
            _BENCHMARK_NAMES.get(name, name) if files.test_captions else name: own for name, own in files.sets.items()
        }
        if files.further:
            if not any(
                image in present["images"] and caption in present["captions"] for image, caption in files.further
            ):
                raise PairsiftError("No pair in --positives is of this dataset. Check that they share their ids.")
            sets["expanded"] = labels_of([*self._pairs, *files.further])
        for name, labels in sets.items():
            absent = sum(len(labels[kind].keys() - present[kind]) for kind in MODALITIES)
            if absent == sum(map(len, labels.values())):
                raise PairsiftError(
                    f"No query of the {name} labels is in {self._dataset.root}. Check that they share their ids."
                )
            if absent:
                self._notes.append(
                    f"{absent:,} queries of the {name} labels are not in the dataset: compare its figures with care."
                )
        return sets

    def _side(self, modality: Modality) -> _Side:
        ids = [name for row in self.rows if (name := row[modality == "captions"]) is not None]
        if not ids:
            return _Side([], np.zeros(0, np.float32))
        table, vectors = all_items(self._dataset, modality, None if self._files.slice is None else ids)
        rows = table.select(["key", "image_id", "caption_id", "caption"]).to_pylist()
        if modality == "captions" and self._options.prompt:
            rows = [row | {"caption": self._options.prompted(row["caption"])} for row in rows]
            vectors = embed_texts(self._dataset.model, self._options, [row["caption"] for row in rows]).astype(
                np.float16
            )
        items = list(
            map(partial(item_of, pairs=self._ranker.pairs), rows, [modality] * len(rows), vectors, strict=True)
        )
        correction = self._correction(modality)
        return _Side(items, correction.penalties(vectors) if correction else np.zeros(len(items), np.float32))

    @cached_property
    def _embedded_queries(self) -> list[Item]:
        if not (texts := [self._options.prompted(name.removeprefix(OWN_QUERY)) for name in self._own_queries]):
            return []
        vectors = embed_texts(self._dataset.model, self._options, texts).astype(np.float16)
        return list(map(Item, self._own_queries, vectors, texts, strict=True))

    def _correction(self, among: Modality) -> Correction | None:
        """From the bank's pairs, less every image that shares its bytes, its id and URL, or a caption with ours."""
        if not (method := self._options.hubness) or not (bank := self._ranker.bank):
            return None
        columns = "SELECT image_id, coalesce(sha256, url || image_id) AS image, lower(trim(caption)) AS text FROM pairs"
        with open_views(self._dataset) as ours, open_views(bank) as theirs:
            theirs.register("ours", ours.sql(columns).to_arrow_table())
            shared = f"FROM ({columns}) WHERE image IN (SELECT image FROM ours) OR text IN (SELECT text FROM ours)"
            held = [name for (name,) in theirs.execute(f"SELECT DISTINCT image_id {shared}").fetchall()]
        whole = Correction.from_dataset(method, bank, among)
        if not (usable := ~np.isin(whole.image_ids, held)).any():
            raise PairsiftError(f"{bank.root} holds only the queries themselves. Give --bank another dataset.")
        if held and among == "images":
            self._notes.append(
                f"{len(held):,} of the bank's images share an image or a caption with the dataset, and were left out."
            )
        return Correction(method, whole.bank[usable], whole.image_ids[usable])

    def _score(self, sides: dict[Modality, _Side], sets: dict[str, Labels]) -> Scores:
        scores: Scores = {(name, kind): {} for name in sets for kind in MODALITIES}
        for kind in MODALITIES:
            gallery = sides[OTHER[kind]]
            position = {item.name: row for row, item in enumerate(gallery.items)}
            asking = [*sides[kind].items, *(self._embedded_queries if kind == "captions" else ())]
            queries = [item for item in asking if any(item.name in labels[kind] for labels in sets.values())]
            for query, row in zip(queries, self._rankings(queries, gallery, OTHER[kind]), strict=True):
                for name, labels in sets.items():
                    if positives := labels[kind].get(query.name):
                        ranks = ranks_of(row, [position[item] for item in positives if item in position])
                        scores[name, kind][query.name] = score_query(ranks, len(positives), len(row) + 1)
        return scores

    def _rankings(self, queries: list[Item], gallery: _Side, among: Modality) -> Iterator[Floats]:
        """For each query, numbers that order the gallery. Reranked items stand above all the others."""
        if not queries:
            return
        rows = self._first_stage(queries, gallery)
        if not self._ranker.reranker:
            yield from rows
            return
        depth = min(self._options.depth, len(gallery.items))
        tops, firsts = [], []
        for row in rows:
            tops.append(np.argpartition(row, -depth)[-depth:].copy())
            firsts.append(row[tops[-1]])
        rescored = self._ranker.rescore(queries, [[gallery.items[n] for n in top] for top in tops], firsts, among)
        for row, top, scores in zip(self._first_stage(queries, gallery), tops, rescored, strict=True):
            row[top] = 10 + np.sort(scores).searchsorted(scores)
            yield row

    @staticmethod
    def _first_stage(queries: list[Item], gallery: _Side) -> Iterator[Floats]:
        items, step = (
            widened(np.stack([item.vector for item in gallery.items])),
            max(32, _SCORES_IN_BLOCK // len(gallery.items)),
        )
        for start in range(0, len(queries), step):
            block = widened(np.stack([query.vector for query in queries[start : start + step]])) @ items.T
            yield from np.subtract(block, gallery.penalties, out=block) if gallery.penalties.any() else block

    def _summary(self, name: str, scores: Scores, images: _Side, own: dict[str, list[str]]) -> BenchmarkResult:
        # A query of the user's belongs to no image, so it is resampled by itself.
        units = (
            [item.name for item in images.items]
            if any(own.keys() & scores[name, "captions"]) or scores[name, "images"]
            else []
        )
        number = {
            unit: row
            for row, unit in enumerate([*units, *filter(scores[name, "captions"].__contains__, self._own_queries)])
        }
        result: BenchmarkResult = {"t2i": None, "i2t": None, "rsum": None}
        resamples = []
        for kind, direction in DIRECTION.items():
            if found := scores[name, kind]:
                owners = [number[own[query][0] if kind == "captions" and query in own else query] for query in found]
                result[direction], recall_sums = summarise(list(found.values()), owners, len(number))
                resamples.append(recall_sums)
        if len(resamples) == len(DIRECTION):
            result["rsum"] = total(result, [f"r@{k}" for k in RECALLS])
            result["rsum_interval"] = np.nanpercentile(np.add(*resamples), [2.5, 97.5]).tolist()
        return result
