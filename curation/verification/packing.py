"""From candidates and known pairs to tasks, in which nothing is shown twice."""

import random

from pairsift.curation.verification.batch import CANDIDATE, NEGATIVE, POSITIVE, appearance
from pairsift.schemas.verification_rows import PairToJudge, Role, SampledQuery, TaskItem

PairIds = tuple[str, str]  # image_id, caption_id
# A small batch gets more known pairs than two for each task, as it takes about this many to tell who is guessing.
_CANDIDATES_IN_TASK, _FEWEST_OF_EACH = 18, 8


def pair_of(query: SampledQuery, item: str) -> PairIds:
    return (query["query"], item) if query["kind"] == "images" else (item, query["query"])


def ids_of(row: PairToJudge) -> PairIds:
    return row["image_id"], row["caption_id"]


def with_role(pair: PairIds, role: Role) -> PairToJudge:
    return {"image_id": pair[0], "caption_id": pair[1], "role": role}


def known_pairs_wanted(candidates: int) -> int:
    """Of each kind."""
    return max(_FEWEST_OF_EACH, -(-candidates // _CANDIDATES_IN_TASK))


def pack(candidates: list[PairToJudge], known: list[PairToJudge], chance: random.Random) -> list[TaskItem]:
    """The pairs need their content. Ids are random, so they tell nothing."""
    firsts: dict[tuple[str, str], TaskItem] = {}
    twins = []
    for pair in [*chance.sample(candidates, len(candidates)), *known]:
        item: TaskItem = {**pair, "task": None, "item": f"p{chance.getrandbits(64):016x}"}
        if firsts.setdefault(appearance(pair), item) is not item and pair["role"] == CANDIDATE:
            twins.append(item)
    return [*(item for task in into_tasks(list(firsts.values()), chance) for item in task), *twins]


def into_tasks(items: list[TaskItem], chance: random.Random) -> list[list[TaskItem]]:
    """Every candidate, and the first known pairs, dealt out evenly."""
    candidates, positives, negatives = (
        [own for own in items if own["role"] == role] for role in (CANDIDATE, POSITIVE, NEGATIVE)
    )
    count, wanted = -(-len(candidates) // _CANDIDATES_IN_TASK), known_pairs_wanted(len(candidates))
    known = [*positives[:wanted], *negatives[: 2 * wanted - len(positives[:wanted])]]
    tasks = []
    for number in range(count):
        name = f"t{chance.getrandbits(48):012x}"  # the letter keeps a spreadsheet from reading a number
        own = [*candidates[number::count], *known[number::count]]
        tasks.append([item | {"task": name} for item in chance.sample(own, len(own))])
    return tasks
