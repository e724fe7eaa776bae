"""`index`: write the distinct items in parts, train on a sample, encode, gather the codes, tune and publish."""

import time
import uuid
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

from pairsift.curation.index import queries
from pairsift.curation.index.building import IndexBuilder
from pairsift.curation.index.hubness import Correction, unfolding
from pairsift.curation.index.parts import write_parts
from pairsift.curation.index.reports import index_name, read_report, valid_pins
from pairsift.curation.index.storage import BANK, Build, drop_builds
from pairsift.curation.ranking.ranker import bank_for
from pairsift.curation.store.snapshot import Snapshot
from pairsift.pipelines.progress import Progress
from pairsift.pipelines.shuffle import CORES_FOR_VECTORS, shuffling
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import IndexOptions
from pairsift.schemas.index import HUBNESS_METHODS, MODALITIES, OTHER, IndexReport, Modality
from pairsift.schemas.options import RunOptions


def index(root: Path, options: IndexOptions, progress: Progress) -> dict[Modality, IndexReport]:
    supplied = queries.shuffled(queries.read_query_file(options.queries)) if options.queries else None
    if supplied and len(supplied) < queries.FEWEST:
        raise PairsiftError(
            f"{options.queries} has {len(supplied)} distinct queries. Measuring recall needs {queries.FEWEST}."
        )
    reports = {}
    with Snapshot(root).folder.exclusive():
        dataset = Snapshot(root)
        for modality in [options.only] if options.only else MODALITIES:
            progress.stage(f"Indexing the {modality}")
            if dataset.shards and (report := _index_one(dataset, modality, supplied, options)):
                reports[modality] = report
        dataset.folder.clear_staging()
    if not reports:
        raise PairsiftError(f"{root} has no {options.only or 'pairs'} to index.")
    return reports


def update(dataset: Snapshot, running: RunOptions, purging: bool = False) -> None:
    """Bring each index into line with the shards. A search is right without that, but scans what has changed.

    When `purging` after a takedown, an index that holds a revised shard's rows and cannot be built again is deleted.
    """
    for modality, method in product(MODALITIES, (None, *HUBNESS_METHODS)):
        name, report = index_name(modality, method), None
        with suppress(PairsiftError):
            report = read_report(dataset, name)
            if report and len(valid_pins(dataset, report)) < max(
                len(report.shards), 0 if purging else len(dataset.shards)
            ):
                goal = {"recall": report.recall_target, "memory": report.memory_budget, "hubness": method}
                options = IndexOptions.parse(goal | running.model_dump(include=set(RunOptions.model_fields)))
                can_rebuild, report = bool(dataset.shards) and report.bank is None, None
                report = _index_one(dataset, modality, None, options) if can_rebuild else None
        if purging:
            if report is None:
                (dataset.root / "index" / f"{name}.json").unlink(missing_ok=True)
            drop_builds(dataset, name, report.build if report else None)


def _index_one(
    dataset: Snapshot, modality: Modality, supplied: list[str] | None, options: IndexOptions
) -> IndexReport | None:
    started, name, bank = time.monotonic(), index_name(modality, options.hubness), bank_for(dataset, options.bank)
    supplied = supplied if modality == "images" else None
    earlier = None if options.rebuild or supplied else read_report(dataset, name)
    if earlier:
        Build.of(dataset, earlier).require_whole(earlier)
        goal = (options.recall, options.memory, bank and bank.digest)
        is_current = len(valid_pins(dataset, earlier)) == len(earlier.shards) == len(dataset.shards)
        if is_current and goal == (earlier.recall_target, earlier.memory_budget, earlier.bank):
            drop_builds(dataset, name, earlier.build)  # a run may have been killed as it replaced one
            return earlier
    correction = Correction.from_dataset(options.hubness, bank or dataset, modality) if options.hubness else None
    build = Build(dataset.root, f"{name}-{uuid.uuid4().hex}", dataset.dimensions + bool(correction))
    earlier = None if correction else earlier  # a new bank changes every vector
    try:
        build.begin()
        with shuffling(options, dataset.folder.shuffle_folder, CORES_FOR_VECTORS) as shuffler:
            written = write_parts(shuffler, dataset, modality, build, correction, earlier)
            if not written.count:
                build.discard()
                return None
            if correction:
                with build.writing(BANK, written.checksums) as path:
                    correction.save(path)
            load_queries = partial(_queries, dataset, modality, supplied, options)
            goal_and_queries = options.recall, options.memory, load_queries
            report = IndexBuilder(shuffler, dataset, modality, build, written, *goal_and_queries).run(earlier)
    except BaseException:
        build.discard()
        raise
    report.bank, report.build_seconds = bank.digest if bank else None, round(time.monotonic() - started, 1)
    build.publish(name, report)
    return report


def _queries(
    dataset: Snapshot, modality: Modality, supplied: list[str] | None, options: IndexOptions
) -> tuple[queries.Queries, str]:
    found, origin = None, f"the dataset's {OTHER[modality]}"
    if not supplied:
        found = queries.own_queries(dataset, OTHER[modality], modality, queries.MOST)
        found = found.blended() if len(found.vectors) else found
    if found is None or (modality == "images" and len(found.vectors) < queries.FEWEST):
        from pairsift.curation.encoders.encoder import encoder_of
        from pairsift.curation.shards.embedding import embed_captions

        texts, origin = supplied or queries.built_in_texts(), "supplied queries" if supplied else "built-in queries"
        found = queries.Queries(embed_captions(encoder_of(dataset.model, options), texts), [None] * len(texts))
    return found._replace(vectors=unfolding(found.vectors)) if options.hubness else found, origin
