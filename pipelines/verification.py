"""`verify export`: sample queries, rank them with each proposer in parallel, and pack the pooled pairs into tasks."""

import hashlib
import random
import uuid
from collections import Counter
from functools import lru_cache, partial
from pathlib import Path

from pairsift.curation.io.files import location, remove_tree
from pairsift.curation.io.read_cache import caching_remote_reads
from pairsift.curation.ranking.ranker import Ranker, bank_for
from pairsift.curation.store.claims import claim_folder
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.verification import packing, proposing
from pairsift.curation.verification.audit import sample_bands
from pairsift.curation.verification.batch import Batch, by_task, read_rows
from pairsift.curation.verification.handouts import add_content, write_handouts
from pairsift.pipelines.each import run_each
from pairsift.pipelines.progress import Progress
from pairsift.runners.placement import choose_placement
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import RankingOptions
from pairsift.schemas.index import MODALITIES
from pairsift.schemas.options import RunOptions
from pairsift.schemas.verification import BatchOptions, BatchRecord
from pairsift.schemas.verification_rows import SampledQuery

SECONDS_PER_JUDGEMENT = 5
_CORES_PER_WORKER = 16


@caching_remote_reads()
def export_batch(datasets: list[Snapshot], output: Path, options: BatchOptions, progress: Progress) -> BatchRecord:
    progress.stage("Sampling")
    proposing.require_same_pairs(datasets)
    first, batch, proposers = datasets[0], Batch(output), _proposers(datasets, options)
    known = packing.read_known([location(name) for name in options.known])
    settings = options.model_dump_json(exclude={*RunOptions.model_fields, "known", "device", "precision"})
    origin = repr(([dataset.digest for dataset in datasets], settings, [sorted(pairs) for pairs in known]))
    # Annotators have no dataset, so they cannot work this out, nor anything that is drawn from it.
    secret = hashlib.sha256(origin.encode()).hexdigest()
    strata, candidates = sample_bands(first, options.pairs, options.seed) if options.audit else ([], [])
    with claim_folder(output, batch=secret):
        if batch.is_written:
            return batch.record
        queries = [
            row for kind in MODALITIES for row in proposing.sample_queries(first, kind, options.queries, options.seed)
        ]
        progress.stage("Ranking")
        _rank(queries, proposers, output / ".staging", options)
        progress.stage("Writing tasks")
        names, chance = [proposer.name for proposer in proposers], random.Random(secret)
        positives = packing.known_positives(first, queries, known)
        packing.add_known_positives(queries, known)
        if not (candidates := candidates or packing.pooled_candidates(queries, names, options.top, known)):
            raise PairsiftError("Every proposed pair is already known. Raise --top or --queries, or change --seed.")
        items = packing.pack(candidates, positives, packing.known_negatives(queries, options.top, chance), chance)
        add_content(items, first, secret, batch.public)
        tasks = list(by_task(items).values())
        write_handouts(tasks, batch.public, options.image_url)
        record = BatchRecord(
            batch=secret,
            proposers=names,
            queries=0 if options.audit else len(queries),
            candidates=len(candidates),
            tasks=len(tasks),
            judgements=options.judgements,
            hours=round(len(items) * options.judgements * SECONDS_PER_JUDGEMENT / 3600, 2),
            image_url=options.image_url,
            strata=strata,
        )
        batch.write_key(record, items, queries)
    return record


def _proposers(datasets: list[Snapshot], options: BatchOptions) -> list[proposing.Proposer]:
    """Each dataset by its plain cosine; and, if ranking options were given, the first again with those."""
    plain = RankingOptions(device=options.device, precision=options.precision)
    rankers = [(dataset.root.name, dataset, plain) for dataset in datasets]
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
    queries: list[SampledQuery], proposers: list[proposing.Proposer], staging: Path, options: BatchOptions
) -> None:
    depth, by_id = max(proposing.DEPTH, options.top), {(query["kind"], query["query"]): query for query in queries}
    try:
        tasks = [
            task
            for number, proposer in enumerate(proposers)
            for kind in MODALITIES
            for task in proposing.plan_proposals(
                proposer, kind, [n for own, n in by_id if own == kind], depth, staging / str(number)
            )
        ]
        run_each(partial(_propose, uuid.uuid4().hex), tasks, choose_placement(options, len(tasks), _CORES_PER_WORKER))
        for task in tasks:
            for row in read_rows(task.rankings):
                by_id[task.kind, row["query"]]["rankings"].append(row["ranking"])
    finally:
        _ranker.cache_clear()
        remove_tree(staging)


@lru_cache(maxsize=1)
def _ranker(root: Path, ranking: str, _run: str) -> Ranker:
    return Ranker(Snapshot(root), RankingOptions.model_validate_json(ranking))


def _propose(run: str, task: proposing.ProposeTask) -> None:
    proposing.propose(_ranker(task.proposer.root, task.proposer.ranking.model_dump_json(), run), task)
