"""The queries that an index is trained, tuned and checked on."""

from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pairsift.curation.index.exact import Floats, widened
from pairsift.curation.index.items import VECTOR_COLUMN
from pairsift.curation.sources.file_kinds import IMAGE_SUFFIXES
from pairsift.curation.sources.sheets import find_records, read_lines
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.index import ID_COLUMN, Modality

FEWEST, MOST = 300, 7500
_SHARDS_AT_A_TIME = 50
_QUERY_COLUMNS = ("query", "queries", "text", "caption", "prompt")
_SUBJECTS = """a dog,a cat,a horse,a bird,a fish,cows,an elephant,a butterfly,a child,a baby,a woman,a man,an old
couple,friends,a crowd,a family,a musician,a runner,a footballer,a worker,a car,a bicycle,a train,a boat,an
aeroplane,a bus,a house,a church,a bridge,a tower,a market,a tent,flowers,trees,mountains,a waterfall,clouds,fruit,a
cake,pizza,coffee,a dress,shoes,a watch,a chair,a laptop,books,a painting,a sign,a map,a logo,toys,a statue,fireworks"""
_SETTINGS = """{},a photo of {},a drawing of {},a close-up of {},{} at night,{} in the snow,{} on a beach,{} in a city
street,{} in a garden,{} indoors,{} at sunset,{} by a lake,{} in the rain,{} on a white background,{} seen from above,an
old black and white photo of {},{} in a field,{} at a party,{} beside a red wall,{} on a table"""


class Queries(NamedTuple):
    vectors: Floats
    # For each query, the id of the item that it was paired with, or None. That hit is too easy to count.
    partners: list[str | None]

    def part(self, rows: slice) -> Queries:
        return Queries(self.vectors[rows], self.partners[rows])

    def blended(self) -> Queries:
        """Each mixed with the next, and as widely spread as before.

        A dataset's own captions describe what it holds, so they are easier to search for than users' queries are.
        """
        offsets = self.vectors - (mean := self.vectors.mean(axis=0))
        return Queries(mean + (offsets + np.roll(offsets, 1, axis=0)) * np.float32(0.5**0.5), [None] * len(offsets))


def own_queries(dataset: Snapshot, modality: Modality, searched: Modality, count: int) -> Queries:
    """Distinct images or captions from all over the dataset, in a seeded order."""
    random = np.random.default_rng(0)
    found: dict[str, tuple[Floats, str | None]] = {}
    share = -(-count // min(len(dataset.shards) or 1, _SHARDS_AT_A_TIME))
    names = list(dict.fromkeys([ID_COLUMN[modality], ID_COLUMN[searched], VECTOR_COLUMN[modality]]))
    for quota in (share, count):  # the second pass makes up for shards that had too few
        for shard in random.permutation(list(dataset.shards)).tolist():
            if len(found) >= count:
                break
            table = dataset.read(shard, names)
            table = table.filter(table[names[-1]].is_valid())
            table = table.take(random.permutation(len(table))[: quota if quota < count else None])
            vectors = widened(dataset.vectors(table[names[-1]]))
            ids = (table[ID_COLUMN[side]].to_pylist() for side in (modality, searched))
            for vector, own, partner in zip(vectors, *ids, strict=True):
                found.setdefault(own, (vector, partner))
    entries = list(found.values())
    chosen = [entries[position] for position in random.permutation(len(entries))[:count]]
    vectors = np.array([vector for vector, _ in chosen], np.float32).reshape(-1, dataset.dimensions)
    return Queries(vectors, [partner for _, partner in chosen])


def built_in_texts() -> list[str]:
    subjects, settings = (text.replace("\n", " ").split(",") for text in (_SUBJECTS, _SETTINGS))
    return shuffled([setting.format(subject) for setting, subject in product(settings, subjects)])


def shuffled(texts: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(texts))
    return [distinct[position] for position in np.random.default_rng(0).permutation(len(distinct))[:MOST]]


def read_query_file(path: Path) -> list[str]:
    """One on each line, or a table's column of them."""
    lines = read_lines(path)
    if (
        path.suffix.lower() in (".csv", ".tsv", ".xlsx")
        and (records := find_records(lines, _QUERY_COLUMNS, path)) is not None
    ):
        lines = [next(record[name] for name in _QUERY_COLUMNS if name in record) for record in records]
    if not (queries := [line.strip() for line in lines if line.strip()]):
        raise PairsiftError(f"{path} is empty. Write a query on each line.")
    return queries


def as_query(line: str, folder: Path) -> str | Path:
    """A line that ends like an image's name is a path from the query file's folder."""
    return folder / line if line.lower().endswith(tuple(IMAGE_SUFFIXES)) else line
