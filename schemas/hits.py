"""What a search returns."""

from typing import NotRequired, TypedDict


class Pair(TypedDict):
    """The columns that identify a pair. `width` and `height` are those of its stored image, if it has one."""

    uid: str
    image_id: str
    caption_id: str | None
    key: str
    url: str
    caption: str | None
    width: int | None
    height: int | None


class Hit(Pair):
    """A pair that a search found. `query` and `rank` are there only for a file of queries."""

    score: float
    # For a photo, its `url` after the name of its input folder. For any other pair, its `url`.
    path: str
    query: NotRequired[str]
    rank: NotRequired[int]


HIT_COLUMNS = list(Pair.__annotations__)
