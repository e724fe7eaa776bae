"""`report`: a page about a dataset, and its card. Neither holds a path of this machine."""

import base64
import io
from collections import Counter
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pairsift.curation.filters.conditions import HOST, rows_where
from pairsift.curation.io.atomic import atomic_write_text
from pairsift.curation.reports import plots
from pairsift.curation.reports.recipe import MOST_INPUTS, recipe
from pairsift.curation.store.lookup import PairLookup
from pairsift.curation.store.safety import SAFE, is_rated
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.stored_images import decode_stored
from pairsift.curation.store.views import open_views, roles_of
from pairsift.schemas.dataset_options import ReportPaths
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.explanations import EXPLANATIONS
from pairsift.schemas.reasons import FETCH_FAILURES, Reason

GENERATED_BY = "Written by pairsift report"
_BINS_IN_ONE, _THRESHOLDS, _BANDS, _THUMBNAILS, _THUMBNAIL_SIDE = 200, 25, 5, 8, 200


def write_report(dataset: Snapshot, output: Path, thumbnails: bool) -> ReportPaths:
    """`output` is the page, or a folder for it."""
    page = output if output.suffix.lower() in (".html", ".htm") else output / "report.html"
    card = page.with_name(f"{page.stem.removesuffix('report').rstrip('-')}-card.md".lstrip("-"))
    if thumbnails and page.is_relative_to(dataset.root):
        raise PairsiftError("Write a report with thumbnails outside the dataset, as takedowns do not update reports.")
    for path in (page, card):
        if path.exists() and GENERATED_BY.encode() not in path.read_bytes()[:200]:
            raise PairsiftError(f"{path} exists and is not a report. Choose another name with -o.")
    for path, text in zip((page, card), _render(dataset, thumbnails), strict=True):
        atomic_write_text(path, text)
    return {"report": str(page), "card": str(card)}


def _render(dataset: Snapshot, thumbnails: bool) -> tuple[str, str]:
    """The page in HTML, and the card in Markdown."""
    with open_views(dataset, added=dataset.added_named_in(SAFE)) as connection:
        facts = _scores(connection, dataset) | _copies(connection)
        facts["hosts"] = _failing_hosts(connection)
        facts["bands"] = _bands(connection, dataset.require_images()) if thumbnails else []
    seconds: Counter[str] = Counter()
    for shard, latest in dataset.generations.items():
        for commit in filter(None, (dataset.folder.commit_of(shard, number) for number in range(latest + 1))):
            seconds.update(commit.seconds)
    left, funnel = dataset.counts.total(), []
    for reason in filter(dataset.counts.__getitem__, Reason):
        funnel.append((reason, dataset.counts[reason], left := left - dataset.counts[reason]))
    facts |= {"dataset": dataset, "rows": dataset.counts.total(), "funnel": funnel, "seconds": seconds.most_common()}
    facts |= {"recipe": recipe(dataset), "inputs": dataset.manifest.inputs[:MOST_INPUTS], "generated_by": GENERATED_BY}
    facts["explanations"] = EXPLANATIONS
    page, card = (
        Environment(
            loader=FileSystemLoader(Path(__file__).parent),
            autoescape=escape,
            undefined=StrictUndefined,
            trim_blocks=True,
        )
        .get_template(name)
        .render(facts)
        for name, escape in (("report.html.jinja", True), ("card.md.jinja", False))
    )
    return page, card


def _scores(connection: duckdb.DuckDBPyConnection, dataset: Snapshot) -> dict[str, Any]:
    """Of the rows that only a threshold parts: any other reject would be dropped whatever the threshold."""
    threshold, rows = dataset.manifest.threshold, dataset.counts.total()
    bins = connection.execute(
        f"""
        SELECT floor(similarity::DOUBLE * {_BINS_IN_ONE})::INTEGER AS bin, count(*) FILTER (kept),
            count(*) FILTER (NOT kept), count(*) FILTER (similarity::DOUBLE >= $1::DOUBLE)
        FROM (SELECT similarity, true AS kept FROM pairs
            UNION ALL SELECT similarity, false FROM rejects WHERE reason = '{Reason.LOW_SIMILARITY}')
        WHERE similarity IS NOT NULL GROUP BY bin ORDER BY bin
        """,
        [threshold],
    ).fetchall()
    if not bins:
        return {"plots": [], "thresholds": []}
    numbers, kept, dropped, passing = np.array(bins).T
    edges = np.arange(numbers[0], numbers[-1] + 2)
    staying = [int((kept + dropped)[numbers >= edge].sum()) for edge in edges]
    step = next(step for step in (2, 4, 10, 20) if len(edges) <= _THRESHOLDS * step or step == 20)
    listed = range(edges[0] // step * step, edges[-1], step)
    thresholds = {edge / _BINS_IN_ONE: staying[max(0, edge - edges[0])] for edge in listed}
    thresholds |= {} if threshold is None else {threshold: int(passing.sum())}
    histogram = plots.histogram(numbers / _BINS_IN_ONE, kept, dropped, 1 / _BINS_IN_ONE, threshold)
    curve = plots.kept_curve(edges / _BINS_IN_ONE, np.array(staying) / rows, threshold)
    return {
        "plots": [("Scores", histogram), ("Rows kept, by threshold", curve)],
        "thresholds": sorted(thresholds.items()),
    }


def _copies(connection: duckdb.DuckDBPyConnection) -> dict[str, Any]:
    images, copies, repeated_captions = connection.execute("""
        SELECT count(DISTINCT hash(image_id)),
            count(DISTINCT hash(image_id)) FILTER (sha256 IS NOT NULL)
                - count(DISTINCT hash(sha256)) FILTER (sha256 IS NOT NULL),
            count(caption) - count(DISTINCT hash(caption)) FILTER (caption IS NOT NULL)
        FROM pairs
    """).fetchall()[0]
    return {"images": images, "copies": copies, "repeated_captions": repeated_captions}


def _failing_hosts(connection: duckdb.DuckDBPyConnection) -> list[tuple[str, int, int, list[tuple[str, int]]]]:
    """Each host's rows, failures, and failures by reason."""
    found = connection.execute(
        f"""
        SELECT {HOST} AS host, count(*), count(*) FILTER (failed) AS failures, histogram(reason) FILTER (failed)
        FROM (SELECT url, NULL AS reason, false AS failed FROM pairs
            UNION ALL SELECT url, reason, reason IN $1 FROM rejects)
        GROUP BY host HAVING failures > 0 AND host != '' ORDER BY failures DESC, host LIMIT 15
        """,
        [[str(reason) for reason in FETCH_FAILURES]],
    ).fetchall()
    return [(host, rows, failures, Counter(reasons).most_common()) for host, rows, failures, reasons in found]


def _bands(connection: duckdb.DuckDBPyConnection, dataset: Snapshot) -> list[dict[str, Any]]:
    with rows_where(
        connection,
        "wide_pairs",
        roles_of(dataset),
        SAFE if is_rated(dataset) else None,
        "key, uid, caption, similarity",
    ) as rows:
        rows.create_view("shown")
    bands = connection.execute(f"""
        SELECT min(similarity), max(similarity), arg_min((key, caption, similarity), md5(uid), {_THUMBNAILS})
        FROM (SELECT *, ntile({_BANDS}) OVER (ORDER BY similarity, uid) AS band FROM shown)
        GROUP BY band ORDER BY band DESC
    """).fetchall()
    pairs = PairLookup(dataset)
    return [
        {"low": low, "high": high, "pairs": [(_thumbnail(pairs, key), *rest) for key, *rest in rows]}
        for low, high, rows in bands
    ]


def _thumbnail(pairs: PairLookup, key: str) -> str:
    try:
        image = decode_stored(pairs.image(key), ("RGB", 2 * _THUMBNAIL_SIDE))
    except KeyError:
        raise PairsiftError(f"The stored image {key} is missing. Run `pairsift check`.") from None
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(buffer := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()
