"""What the gallery's page asks for, and what it is sent."""

from typing import Annotated, Literal, NamedTuple, NotRequired, TypedDict

from pydantic import BaseModel, Field

from pairsift.schemas.hits import Pair

Kind = Literal["number", "time", "text"]
Test = Literal[">=", ">", "<=", "<", "=", "!=", "contains", "lacks", "is empty", "is filled"]
MOST_FILTERS, MOST_MARKS = 50, 5000


class Filter(NamedTuple):
    """A test of one column. It is data, and never SQL."""

    column: str
    test: Test
    value: Annotated[str, Field(max_length=10_000, coerce_numbers_to_str=True)] = ""


class Mark(BaseModel):
    """The `uid` shows whether the key still means the pair that was marked."""

    key: str
    uid: str
    wanted: bool


class Card(Pair):
    """A pair as the page shows it."""

    path: str
    # The address of its stored image, if it has one.
    image: str | None
    # Why the image is blurred until it is clicked.
    blurred: Literal["unsafe", "unrated"] | None
    # The columns by which the page sorts or filters.
    values: dict[str, str | None]
    score: NotRequired[float]


class Histogram(TypedDict):
    """The labels are the bins' edges for numbers and times, and the commonest values for text."""

    labels: list[str]
    counts: list[int]
    # Pairs with no value.
    empty: int
    pairs: int
