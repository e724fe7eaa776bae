"""`verify export`: sample queries, rank them with each proposer in parallel, and pack the pooled pairs into tasks."""

import hashlib
import random
import uuid
from collections import Counter
from contextlib import closing
from functools import lru_cache, partial
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from pairsift.curation.index.exact import Floats
from pairsift.curation.io.files import location, remove_tree
from pairsift.curation.io.read_cache import caching_remote_reads
from pairsift.curation.ranking.ranker import Ranker, bank_for
from pairsift.curation.store.claims import claim_folder
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.verification import proposing
from pairsift.curation.verification.audit import sample_bands
from pairsift.curation.verification.batch import NEGATIVE, POSITIVE, Batch, by_task, read_rows
from pairsift.curation.verification.content import add_content, copy_images
from pairsift.curation.verification.handouts import write_handouts
from pairsift.curation.verification.known_pairs import (
    KnownPairs,
    add_known_positives,
    known_negatives,
    known_positives,
    pooled_candidates,
    read_known,
)
from pairsift.curation.verification.packing import ids_of, known_pairs_wanted, pack, with_role
from pairsift.curation.verification.sampling import Slice, queries_in
from pairsift.pipelines.each import run_each
from pairsift.pipelines.progress import Progress
from pairsift.runners.placement import choose_placement
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import RankingOptions
from pairsift.schemas.index import MODALITIES
from pairsift.schemas.options import RunOptions
from pairsift.schemas.verification import BatchOptions, BatchRecord, Stratum
from pairsift.schemas.verification_rows import PairToJudge, SampledQuery

SECONDS_PER_JUDGEMENT = 5
_CORES_PER_WORKER, _IMAGES_FOR_NEGATIVES = 16, 500


class _Sample(NamedTuple):
    """All that is drawn from the dataset before anything is ranked."""

    queries: list[SampledQuery]
    # For an audit.
    strata: list[Stratum]
    candidates: list[PairToJudge]
    # The best-scored captions, which are the likeliest to give known positives, and images for known negatives.
    sure_queries: list[SampledQuery]
    other_images: list[str]


@caching_remote_reads()
def export_batch(datasets: list[Snapshot], output: Path, options: BatchOptions, progress: Progress) -> BatchRecord:
    progress.stage("Sampling")
    proposing.require_same_pairs(datasets)
    batch, proposers = Batch(output), _proposers(datasets, options)
    known = read_known([location(name) for name in options.known])
    with closing(Slice(datasets[0], options)) as rows:
        sample = _sample(rows, options, len(proposers))
        settings = options.model_dump_json(
            exclude={*RunOptions.model_fields, "known", "queries", "device", "precision"}
        )
        origin = [dataset.digest for dataset in datasets], settings, sample, [sorted(pairs) for pairs in known]
        # Annotators have no dataset, so they cannot work this out, nor anything that is drawn from it.
        secret = hashlib.sha256(repr(origin).encode()).hexdigest()
        with claim_folder(output, batch=secret):
            if batch.is_written:
                return batch.record
            if options.where and not options.audit:
                rows.save(batch.slice)
            progress.stage("Ranking")
            candidates, checks = _pairs_to_judge(datasets[0], sample, proposers, known, batch, options)
            progress.stage("Writing tasks")
            stored = add_content([*candidates, *checks], datasets[0], secret)
            items = pack(candidates, checks, random.Random(secret))
            copy_images(items, stored, datasets[0], batch.public)
            tasks = list(by_task(items).values())
            write_handouts(tasks, batch.public, {item["item"]: options.judgements for item in items})
            record = BatchRecord(
                batch=secret,
                proposers=[proposer.name for proposer in proposers],
                queries=len(sample.queries),
                candidates=len(candidates),
                tasks=len(tasks),
                judgements=options.judgements,
                hours=round(sum(map(len, tasks)) * options.judgements * SECONDS_PER_JUDGEMENT / 3600, 2),
                where=options.where,
                by=options.by,
                strata=sample.strata,
            )
            batch.write_key(record, items, sample.queries)
    return record


def _sample(rows: Slice, options: BatchOptions, proposers: int) -> _Sample:
    queries, strata, candidates = list[SampledQuery](), list[Stratum](), list[PairToJudge]()
    if isinstance(options.queries, Path):
        queries = queries_in(options.queries)
    elif not rows.captioned:
        raise PairsiftError("These pairs have no captions to verify. Give a file of your own --queries.")
    elif options.audit:
        strata, candidates = sample_bands(rows, options.pairs, options.seed)
    else:
        queries = [query for kind in MODALITIES for query in rows.sample(kind, options.queries)]
    # An audit has no other queries, and some of these will be its candidates.
    wanted = known_pairs_wanted(len(queries) * options.top * proposers) + 2 * known_pairs_wanted(len(candidates))
    others = [query["query"] for query in rows.sample("images", _IMAGES_FOR_NEGATIVES, rows="pairs")]
    return _Sample(queries, strata, candidates, rows.sample("captions", wanted, best_first=True), others)


def _pairs_to_judge(
    dataset: Snapshot,
    sample: _Sample,
    proposers: list[proposing.Proposer],
    known: KnownPairs,
    batch: Batch,
    options: BatchOptions,
) -> tuple[list[PairToJudge], list[PairToJudge]]:
    """The candidates, and more known pairs than are needed, as some will look the same as others."""
    asked = {query["query"] for query in sample.queries if query["kind"] == "captions"}
    ranked = [*sample.queries, *(query for query in sample.sure_queries if query["query"] not in asked)]
    texts = _rank(ranked, proposers, batch, options)
    positives = known_positives(dataset, ranked, known)
    add_known_positives(ranked, known)
    names = [proposer.name for proposer in proposers]
    if not (candidates := sample.candidates or pooled_candidates(sample.queries, names, options.top, known)):
        raise PairsiftError("Every proposed pair is already known. Raise --top or --queries, or change --seed.")
    images = proposing.vectors_by_id(proposing.embedded_queries(proposers[0], "images", sample.other_images), "images")
    queries = [query for query in sample.queries or ranked if query["kind"] == "captions"]
    most, taken = 3 * known_pairs_wanted(len(candidates)), set(map(ids_of, candidates))
    negatives = (
        pair for pair in known_negatives(queries, texts, images, random.Random(options.seed)) if pair not in taken
    )
    checks = [with_role(pair, POSITIVE) for pair in positives if pair not in taken][:most]
    if not (checks := checks + [with_role(pair, NEGATIVE) for pair in islice(negatives, most)]):
        raise PairsiftError("No pair is clearly right or wrong, to test annotators with. Add images, or lower --top.")
    return candidates, checks


def _proposers(datasets: list[Snapshot], options: BatchOptions) -> list[proposing.Proposer]:
    """Each dataset by its plain cosine; and, if ranking options were given, the first again with those."""
    plain = RankingOptions(device=options.device, precision=options.precision)
    own_model = plain.model_copy(update={"model": options.model})  # the path of a local model is the first dataset's
    rankers = [(dataset.root.name, dataset, plain if number else own_model) for number, dataset in enumerate(datasets)]
    if methods := [Path(name).name for name in (options.hubness, options.rerank) if name]:
        bank_for(datasets[0], options.bank)
        rankers.append(
            ("+".join([datasets[0].root.name, *methods]), datasets[0], RankingOptions.parse(options.for_gallery()))
        )
    uses = Counter(name for name, *_ in rankers)
    return [
        proposing.Proposer(name if uses[name] == 1 else f"{name} {number}", dataset.root, ranking)
        for number, (name, dataset, ranking) in enumerate(rankers, 1)
    ]


def _rank(
    queries: list[SampledQuery], proposers: list[proposing.Proposer], batch: Batch, options: BatchOptions
) -> dict[str, Floats]:
    """Add each proposer's ranking to the queries. Returns the first one's vectors of the texts."""
    depth, by_id = max(proposing.DEPTH, options.top), {(query["kind"], query["query"]): query for query in queries}
    staging, within, tasks, texts = batch.root / ".staging", batch.slice if batch.slice.exists() else None, [], {}
    try:
        for (number, proposer), kind in product(enumerate(proposers), MODALITIES):
            rows = proposing.embedded_queries(proposer, kind, [name for own, name in by_id if own == kind])
            tasks += proposing.plan_proposals(
                rows, proposing.ProposeTask(proposer, kind, depth, staging / str(number), within)
            )
            if (number, kind) == (0, "captions"):
                texts = proposing.vectors_by_id(rows, kind)
        run_each(partial(_propose, uuid.uuid4().hex), tasks, choose_placement(options, len(tasks), _CORES_PER_WORKER))
        for task in tasks:
            for row in read_rows(task.rankings):
                by_id[task.kind, row["query"]]["rankings"].append(row["ranking"])
    finally:
        _ranker.cache_clear()
        remove_tree(staging)
    return texts


@lru_cache(maxsize=1)
def _ranker(root: Path, ranking: str, _run: str) -> Ranker:
    return Ranker(Snapshot(root), RankingOptions.model_validate_json(ranking))


def _propose(run: str, task: proposing.ProposeTask) -> None:
    proposing.propose(_ranker(task.proposer.root, task.proposer.ranking.model_dump_json(), run), task)
