"""What a site has asked crawlers not to take."""

import re
from collections.abc import Collection, Iterable, Iterator

from protego import Protego

AGENT = "pairsift"
MAX_ROBOTS_BYTES = 512_000  # RFC 9309 asks crawlers to read at least 500 KiB
LONGEST_CRAWL_DELAY = 10.0

_AGENT_LINE = re.compile(r"\s*user(?:-|\s*)agent[\s:]+([^#\s:][^#]*)", re.IGNORECASE)
AI_REFUSALS = frozenset({"noai", "noimageai"})
_REFUSALS = AI_REFUSALS | {"noindex", "noimageindex", "none"}
# These are followed by a colon, like a crawler's name, but are not one.
_RULES_WITH_VALUES = {"max-image-preview", "max-snippet", "max-video-preview", "unavailable_after"}


def header_refusal(headers: Iterable[str], agents: Collection[str], refusals: frozenset[str] = _REFUSALS) -> str | None:
    """The X-Robots-Tag rule, if any, that forbids one of `agents` to use a response."""
    for header in headers:
        applies = True
        for part in header.lower().replace(";", ",").split(","):
            name, colon, rest = (piece.strip() for piece in part.partition(":"))
            if name in _RULES_WITH_VALUES:
                continue
            # The tail of a date, such as "25 jun 2030 15:00:00", has a colon too.
            if colon and not name[:1].isdigit():
                *earlier, agent = name.split() or [""]
                if applies and (found := refusals.intersection(earlier)):
                    return min(found)
                if agent in _RULES_WITH_VALUES:
                    continue
                applies, name = agent == "*" or agent in agents, rest.partition(":")[0]
            if applies and (found := refusals.intersection(name.split())):
                return min(found)
    return None


class RobotsRules:
    """What one robots.txt asks of a crawler that goes by the names `agents`."""

    def __init__(self, body: bytes = b"", agents: Collection[str] = ()) -> None:
        self.size, self._agents = len(body), agents
        lines = _with_strangers_merged(body.decode("utf-8-sig", errors="replace").splitlines(), agents)
        self._rules = rules = Protego.parse("\n".join(lines)) if body else None
        delays = [rules.crawl_delay(agent) or 0 for agent in agents] if rules else []
        self.crawl_delay = min(LONGEST_CRAWL_DELAY, max(delays, default=0))

    def allow(self, url: str) -> bool:
        return self._rules is None or all(self._rules.can_fetch(url, agent) for agent in self._agents)


def _with_strangers_merged(lines: Iterable[str], agents: Collection[str]) -> Iterator[str]:
    """Protego copies each rule for each crawler named above it, which can take minutes and gigabytes."""
    for line in lines:
        if found := _AGENT_LINE.match(line):
            name = found[1].strip().lower().replace("*", "")
            yield f"user-agent: {(name or '*') if any(name in agent for agent in agents) else '~'}"
        else:
            yield line
