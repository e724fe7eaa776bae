"""Why a row is not in `pairs`. The set is closed, and docs/format.md describes each member."""

from enum import StrEnum, auto


class Reason(StrEnum):
    # Decided from the list alone.
    MALFORMED_ROW = auto()
    NOT_DOWNLOADED = auto()
    REPEAT = auto()
    NO_CAPTION = auto()
    CAPTION_LENGTH = auto()
    CAPTION_WORDS = auto()
    CONDITION = auto()
    LANGUAGE = auto()
    # Getting the bytes: final.
    BAD_URL = auto()
    PRIVATE_ADDRESS = auto()
    BLOCKED_DOMAIN = auto()
    ROBOTS_TXT = auto()
    OPTED_OUT = auto()
    NO_SUCH_HOST = auto()
    NOT_FOUND = auto()
    HTTP_REFUSED = auto()
    TOO_MANY_REDIRECTS = auto()
    TOO_MANY_BYTES = auto()
    FILE_MISSING = auto()
    OUTSIDE_ROOT = auto()
    # Getting the bytes: transient.
    TIMEOUT = auto()
    DNS_FAILURE = auto()
    CONNECTION_FAILED = auto()
    RATE_LIMITED = auto()
    SERVER_ERROR = auto()
    HOST_DOWN = auto()
    BAD_CERTIFICATE = auto()
    # Decided from the image.
    HASH_MISMATCH = auto()
    NOT_AN_IMAGE = auto()
    DECODER_CRASH = auto()
    TOO_MANY_PIXELS = auto()
    EXTREME_ASPECT = auto()
    SMALL_FILE = auto()
    SMALL_SIDE = auto()
    ASPECT_RATIO = auto()
    PLACEHOLDER = auto()
    LOW_SIMILARITY = auto()
    # Decided later, by `select` and `remove`.
    NOT_IN_TOP = auto()
    EXCLUDED = auto()
    DUPLICATE = auto()
    NEAR_DUPLICATE = auto()
    OVER_CAP = auto()
    NOT_SAMPLED = auto()
    TAKEN_DOWN = auto()


TRANSIENT = frozenset(
    {
        Reason.TIMEOUT,
        Reason.DNS_FAILURE,
        Reason.CONNECTION_FAILED,
        Reason.RATE_LIMITED,
        Reason.SERVER_ERROR,
        Reason.HOST_DOWN,
        Reason.BAD_CERTIFICATE,
    }
)


_ORDER = list(Reason)
LIST_REASONS = frozenset(_ORDER[: _ORDER.index(Reason.BAD_URL)])
FETCH_FAILURES = frozenset(_ORDER[_ORDER.index(Reason.BAD_URL) : _ORDER.index(Reason.EXTREME_ASPECT) + 1])


class Rejected(Exception):
    """One row cannot be kept. Raised where that is found, and stored in `rejects`."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        # Details quote servers, whose bytes need not be UTF-8.
        self.detail = detail[:300].encode(errors="replace").decode()
