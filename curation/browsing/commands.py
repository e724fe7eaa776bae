"""The commands that make a dataset of what the page shows."""

import re
import shlex
from collections.abc import Sequence
from itertools import count

from pairsift.curation.browsing.browser import Browser
from pairsift.curation.browsing.filters import text_literal
from pairsift.curation.subsets.near_copies import has_default_rule
from pairsift.schemas.browsing import Card
from pairsift.schemas.index import Modality

# Inside double quotes, a shell gives these a meaning.
_SPECIAL = re.compile(r'["$`\\!]')


def select_command(browser: Browser, conditions: Sequence[str]) -> str:
    flags = [word for condition in conditions or ["true"] for word in ("--where", condition)]
    return _command("select", browser, "-o", "subset", *flags)


def dedup_command(browser: Browser) -> str:
    only_copies = [] if has_default_rule(browser.dataset) else ["--cosine", "1"]
    return _command("select", browser, "-o", "subset", "--dedup", *only_copies)


def only_shown(cards: Sequence[Card], among: Modality) -> str:
    """A condition. A search has no edge of its own, so it names what was found: images with all their captions."""
    column = "image_id" if among == "images" else "key"
    listing = ", ".join(text_literal(card["image_id"] if among == "images" else card["key"]) for card in cards)
    return f"{column} IN ({listing})" if cards else "false"


def probe_commands(browser: Browser, conditions: Sequence[str]) -> str:
    name = next(each for n in count(1) if (each := "wanted" if n == 1 else f"wanted_{n}") not in browser.columns)
    score = _command("score", browser, name, "--examples", "labels.csv")
    return f"{score}\n{select_command(browser, [*conditions, f'{name} >= 0.5'])}"


def _command(name: str, browser: Browser, *words: str) -> str:
    return " ".join(map(_quoted, ["pairsift", name, str(browser.dataset.root), *words]))


def _quoted(word: str) -> str:
    """SQL is full of single quotes, which `shlex` makes hard to read."""
    return f'"{word}"' if "'" in word and not _SPECIAL.search(word) else shlex.quote(word)
