"""Query parameters that several routes take."""

from typing import Annotated

from fastapi import Depends, Query, Request
from pydantic import TypeAdapter, ValidationError

from pairsift.schemas.browsing import MOST_FILTERS, Filter
from pairsift.schemas.errors import PairsiftError

_FILTER = TypeAdapter(Filter)


async def _filters(request: Request) -> list[Filter]:
    if len(given := request.query_params.getlist("filter")) > MOST_FILTERS:
        raise PairsiftError(f"Use at most {MOST_FILTERS} filters.")
    try:
        return [_FILTER.validate_json(text) for text in given]
    except ValidationError:
        raise PairsiftError('A filter is a column, a test and a value, as in ["width", ">=", 200].') from None


async def _upload(request: Request) -> bytes | None:
    return await request.body() if request.method == "POST" else None


Count = Annotated[int, Query(ge=1, le=1000)]
Filters = Annotated[list[Filter], Depends(_filters)]
Upload = Annotated[bytes | None, Depends(_upload)]
