"""What a crawled page says about its images."""

from collections.abc import Iterable
from typing import NamedTuple

from pairsift.curation.fetch.opt_outs import AGENT, AI_REFUSALS, header_refusal

ROBOTS_HEADER = "x-robots-tag"


def is_robots_tag(name: str, http_equiv: str) -> bool:
    """Whether a meta tag with these attributes is addressed to us."""
    return name.strip().lower() in ("robots", AGENT) or http_equiv.strip().lower() == ROBOTS_HEADER


class Page(NamedTuple):
    url: str
    # That of its `base` element, as written.
    base: str
    # The values of its X-Robots-Tag headers and robots meta tags.
    robots: Iterable[str]
    # Each image's URL and caption as written, with entities decoded.
    images: list[tuple[str, str]]

    @property
    def has_opted_out(self) -> bool:
        mentions = (value for value in self.robots if "ai" in value.lower())
        return header_refusal(mentions, [AGENT], AI_REFUSALS) is not None


class DamagedPage(Exception):
    """The record cannot be made sense of."""
