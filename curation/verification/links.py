"""The links to a batch's server. Each holds a token that is made from one secret, so it outlives a restart."""

import hmac
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlencode

from pairsift.curation.io.atomic import atomic_write
from pairsift.curation.verification.answers import folded
from pairsift.curation.verification.batch import Batch
from pairsift.schemas.errors import PairsiftError

# Before the id of anyone who came by the open link, so that they cannot pass for an annotator with a name.
PARTICIPANT = "participant:"
_LONGEST_NAME = 80


class Links:
    def __init__(self, batch: Batch) -> None:
        """Hold the batch's lock."""
        if not batch.secret.exists() or not batch.secret.stat().st_size:
            write_private(batch.secret, secrets.token_hex(32))
        self._secret = batch.secret.read_bytes()

    def for_annotator(self, name: str) -> str:
        if (
            not (own := folded(name))
            or len(own) > _LONGEST_NAME
            or own.startswith(PARTICIPANT)
            or not own.isprintable()
        ):
            raise PairsiftError(f"A name needs 1 to {_LONGEST_NAME} letters, and may not start with {PARTICIPANT!r}.")
        return "?" + urlencode({"annotator": own, "token": self._token(f"annotator {own}")})

    @property
    def for_participants(self) -> str:
        """Prolific fills in the id."""
        return f"?token={self._token('participants')}&participant={{{{%PROLIFIC_PID%}}}}"

    @property
    def for_researcher(self) -> str:
        return f"progress.html?token={self._token('researcher')}"

    def is_researcher(self, query: Mapping[str, str]) -> bool:
        return self._holds(query, "researcher")

    def annotator_of(self, query: Mapping[str, str], is_open: bool) -> str | None:
        """None if the link is not one of ours."""
        if self._holds(query, f"annotator {folded(query.get('annotator', ''))}"):
            return query["annotator"]
        if not is_open or not self._holds(query, "participants"):
            return None
        given = (query.get(name, "").strip() for name in ("participant", "PROLIFIC_PID"))
        if (
            own := next(
                (each for each in given if re.fullmatch(rf"[\w.@+-]{{1,{_LONGEST_NAME}}}", each, re.ASCII)), None
            )
        ) is None:
            raise NoParticipant
        return PARTICIPANT + own

    def _holds(self, query: Mapping[str, str], role: str) -> bool:
        return hmac.compare_digest(query.get("token", "").encode(errors="replace"), self._token(role).encode())

    def _token(self, role: str) -> str:
        return hmac.new(self._secret, role.encode(errors="replace"), "sha256").hexdigest()[:32]


class NoParticipant(Exception):
    """The open link was used without an id."""


def write_private(path: Path, text: str) -> None:
    with atomic_write(path) as temporary:
        temporary.touch(0o600)
        temporary.write_text(text)
