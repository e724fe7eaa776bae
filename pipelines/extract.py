"""`extract`: read each crawl file's pairs, and then shuffle them all into lists."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pairsift.curation.crawl.crawl_files import CrawlFile, find_crawl_files
from pairsift.curation.crawl.extracting import check_filters, extract_files, pairs_path
from pairsift.curation.crawl.list_folder import ListFolder
from pairsift.curation.crawl.mixing import mix
from pairsift.curation.io.files import file_sizes, remove_tree
from pairsift.curation.io.shuffle import Shuffler, grouped
from pairsift.pipelines.progress import Progress, polling
from pairsift.pipelines.shuffle import shuffling
from pairsift.schemas.crawl import ExtractOptions, ExtractSummary

# Less than this is read sooner than a worker starts.
BYTES_IN_TASK = 100_000_000


def extract(inputs: Sequence[str], output: Path, options: ExtractOptions, progress: Progress) -> ExtractSummary:
    started, folder = time.monotonic(), ListFolder(output)
    files = find_crawl_files(inputs, options.root)
    check_filters(options)
    with folder.resumed(options) as record:
        done = set(record.files)
        if new := [file for file in files if file.id not in done]:
            with shuffling(options, folder.staging / "shuffle", cores_per_task=1) as shuffler:
                extracted = _extract_all(shuffler, new, folder.pairs_folder, options, progress)
                progress.stage("Removing repeats")
                earlier = list(map(folder.list_path, range(record.lists)))
                counts, lists = mix(shuffler, extracted, earlier, options.repeats, shuffler.folder / "lists")
                record.files, record.counts = record.files + [file.id for file in new], record.counts + counts
                folder.commit(record, lists)
        remove_tree(folder.staging)
    totals = record.counts.model_dump() | {"rejects": dict((+record.counts.rejects).most_common())}
    seconds = time.monotonic() - started
    return ExtractSummary(output=str(output), lists=record.lists, new_files=len(new), seconds=seconds, **totals)


def _extract_all(
    shuffler: Shuffler, files: list[CrawlFile], folder: Path, options: ExtractOptions, progress: Progress
) -> dict[Path, int]:
    """The file of pairs that each crawl file gave, and its size."""

    def left() -> list[CrawlFile]:
        present = file_sizes(folder)
        return [file for file in files if pairs_path(folder, file).name not in present]

    due = left()
    progress.stage("Reading the crawl", len(due), "files")
    with polling(lambda: len(due) - len(left()), progress, 0.5):
        shuffler.each(partial(extract_files, folder, options), grouped(due, lambda file: file.size, BYTES_IN_TASK))
    sizes = file_sizes(folder)
    return {path: sizes[path.name] for path in (pairs_path(folder, file) for file in files)}
