"""`index`: gather the distinct items, train on a sample, encode in parallel, merge, tune and publish."""

import shutil
import time
import uuid
from functools import partial
from pathlib import Path

from pairsift.curation.index import queries
from pairsift.curation.index.building import EncodeTask, IndexBuilder, encode_range
from pairsift.curation.index.storage import build_of, publish, read_report, valid_pins
from pairsift.curation.store.dataset import Dataset
from pairsift.pipelines.progress import Progress
from pairsift.runners.placement import place
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import IndexOptions
from pairsift.schemas.index import MODALITIES, OTHER, IndexReport, Modality

_CORES_PER_WORKER = 64  # FAISS has threads of its own


def index(root: Path, options: IndexOptions, progress: Progress) -> dict[Modality, IndexReport]:
    supplied = queries.shuffled(queries.read_query_file(options.queries)) if options.queries else None
    if supplied and len(supplied) < queries.FEWEST:
        raise PairsiftError(
            f"{options.queries} has {len(supplied)} distinct queries. Measuring recall takes {queries.FEWEST}."
        )
    reports = {}
    with Dataset(root).folder.exclusive():
        dataset = Dataset(root)
        for modality in [options.only] if options.only else MODALITIES:
            progress.stage(f"Indexing the {modality}")
            if dataset.shards and (report := _index_one(dataset, modality, supplied, options)):
                reports[modality] = report
    if not reports:
        raise PairsiftError(f"{root} has no {options.only or 'pairs'} to index.")
    return reports


def _index_one(
    dataset: Dataset, modality: Modality, supplied: list[str] | None, options: IndexOptions
) -> IndexReport | None:
    started = time.monotonic()
    supplied = supplied if modality == "images" else None
    earlier = None if options.rebuild or supplied else read_report(dataset, modality)
    if earlier:
        build_of(dataset, earlier.build).open(earlier)
        same_goal = (earlier.recall_target, earlier.memory_budget) == (options.recall, options.memory)
        if same_goal and len(valid_pins(dataset, earlier)) == len(earlier.shards) == len(dataset.shards):
            return earlier
    build = build_of(dataset, f"{modality}-{uuid.uuid4().hex}")
    try:
        pins = build.write_items(dataset, modality)
        if not pins[-1].end:
            shutil.rmtree(build.folder)
            return None
        load_queries = partial(_queries, dataset, modality, supplied, options)
        builder = IndexBuilder(
            dataset, modality, build, pins, options.recall, options.memory, load_queries, partial(_encode, options)
        )
        report = builder.run(earlier)
    except BaseException:
        shutil.rmtree(build.folder, ignore_errors=True)
        raise
    report.build_seconds = round(time.monotonic() - started, 1)
    publish(dataset, modality, report)
    return report


def _queries(
    dataset: Dataset, modality: Modality, supplied: list[str] | None, options: IndexOptions
) -> tuple[queries.Queries, str]:
    if not supplied:
        own = queries.own_queries(dataset, OTHER[modality], modality, queries.MOST)
        if modality == "captions" or len(own.vectors) >= queries.FEWEST:
            return own, f"the dataset's {OTHER[modality]}"
    from pairsift.curation.encoders.encoder import load_encoder

    texts = supplied or queries.built_in_texts()
    vectors = load_encoder(dataset.checkpoint(options.model), options.device, options.precision).embed_texts(texts)
    return queries.Queries(vectors, [None] * len(texts)), "supplied queries" if supplied else "built-in queries"


def _encode(options: IndexOptions, tasks: list[EncodeTask]) -> None:
    from pairsift.pipelines.each import run_each  # Beam takes seconds to import

    run_each(encode_range, tasks, place(options, len(tasks), _CORES_PER_WORKER))
