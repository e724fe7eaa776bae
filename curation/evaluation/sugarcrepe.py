"""SugarCrepe: does the model score an image's caption above one that is minimally wrong?"""

from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel, TypeAdapter, ValidationError

from pairsift.curation.evaluation.metrics import wilson_interval
from pairsift.curation.index.items import all_items
from pairsift.curation.io.errors import reading
from pairsift.curation.ranking.ranker import Ranker, item_of
from pairsift.curation.ranking.reranker import Item
from pairsift.curation.ranking.texts import embed_texts
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.evaluation import Accuracy, EvalOptions, SugarCrepeResult

_MOST_BYTES = 200_000_000


class _Entry(BaseModel):
    filename: str
    caption: str
    negative_caption: str


class Case(NamedTuple):
    kind: str
    # The image file's name, in lower case and without its folder and extension.
    stem: str
    right: str
    wrong: str


def read_cases(path: Path) -> list[Case]:
    """From one file, or a folder of them. A file's name is its kind."""
    files = (
        sorted(own for own in path.iterdir() if own.suffix.lower() == ".json" and own.name[0] != ".")
        if path.is_dir()
        else [path]
    )
    cases = []
    for file in files:
        try:
            with reading(file):
                if file.stat().st_size > _MOST_BYTES:
                    raise PairsiftError(f"{file} is over {_MOST_BYTES:,} bytes. Check that it is one of SugarCrepe's.")
                entries = TypeAdapter(dict[str, _Entry]).validate_json(file.read_text("utf-8-sig"))
        except ValidationError as error:
            raise PairsiftError(
                f"{file} is not one of SugarCrepe's files ({error.errors()[0]['msg']}). "
                "Each entry needs a filename, a caption and a negative_caption."
            ) from None
        cases += [
            Case(file.stem, PurePosixPath(own.filename).stem.lower(), own.caption, own.negative_caption)
            for own in entries.values()
        ]
    if not cases:
        raise PairsiftError(f"{path} has no entries. Name SugarCrepe's data folder, or a file such as add_att.json.")
    return cases


def evaluate(dataset: Snapshot, cases: list[Case], options: EvalOptions) -> SugarCrepeResult:
    ids = _image_ids(dataset.require_pairs(), sorted({case.stem for case in cases}))
    if not (found := [case for case in cases if case.stem in ids]):
        raise PairsiftError(f"{dataset.root} has none of the images, such as {cases[0].stem}. Curate COCO's val2017.")
    ranker, (table, vectors) = Ranker(dataset, options), all_items(dataset, "images", list(ids.values()))
    rows = zip(table.to_pylist(), vectors, strict=True)
    images = {row["image_id"]: item_of(row, "images", vector, ranker.pairs) for row, vector in rows}
    texts = sorted({options.prompted(text) for case in found for text in (case.right, case.wrong)})
    # Two captions can differ by less than half precision's error.
    exactly = options.model_copy(update={"precision": "fp32"})
    captions = dict(
        zip(texts, map(Item, texts, embed_texts(dataset.model, exactly, texts), texts, strict=True), strict=True)
    )
    queries = [images[ids[case.stem]] for case in found]
    choices = [[captions[options.prompted(text)] for text in (case.right, case.wrong)] for case in found]
    scores = [np.array([own.vector @ image.vector for own in two]) for image, two in zip(queries, choices, strict=True)]
    right, wrong = np.array(ranker.rescore(queries, choices, scores, "captions") if ranker.reranker else scores).T
    kinds, notes = np.array([case.kind for case in found]), []
    if absent := len(cases) - len(found):
        notes.append(
            f"The images of {absent:,} of {len(cases):,} entries are not in the dataset, so they were left out."
        )
    by_kind = {str(kind): _accuracy((right > wrong)[kinds == kind]) for kind in np.unique(kinds)}
    mean = float(np.mean([own["accuracy"] for own in by_kind.values()]))
    return {"sugarcrepe": by_kind, "mean": mean, "model": dataset.model.name, "notes": notes}


def _accuracy(is_right: NDArray[np.bool_]) -> Accuracy:
    interval = wilson_interval(share := float(is_right.mean()), len(is_right))
    return {"accuracy": 100 * share, "entries": len(is_right), "interval": [100 * bound for bound in interval]}


def _image_ids(dataset: Snapshot, stems: list[str]) -> dict[str, str]:
    """By the name in an image's URL or path, or else by COCO's number as its `image_id`."""
    with open_views(dataset) as connection:
        connection.register("wanted", pa.table({"stem": stems}))
        by_name = connection.sql(r"""
            SELECT stem, min(image_id), count(DISTINCT coalesce(sha256, image_id))
            FROM (SELECT lower(regexp_extract(url, '([^/\\?#]*)\.\w+([?#].*)?$', 1)) AS stem, * FROM pairs)
            SEMI JOIN wanted USING (stem) GROUP BY stem ORDER BY stem
        """).fetchall()
        by_id = connection.sql("SELECT DISTINCT stem, image_id FROM wanted JOIN pairs ON image_id = ltrim(stem, '0')")
        ids = dict(by_id.fetchall()) if not by_name else {}
    if twice := next((stem for stem, _, images in by_name if images > 1), None):
        raise PairsiftError(f"{dataset.root} has several different images named {twice}. Select one folder's first.")
    return ids | {stem: image_id for stem, image_id, _ in by_name}
