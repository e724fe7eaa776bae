"""The routes that only the page uses. Each answer comes from one state of the dataset."""

import hashlib
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Body, Response
from fastapi.responses import JSONResponse

from pairsift.curation.browsing.browser import SIZE_COLUMNS, Browser
from pairsift.curation.browsing.commands import dedup_command, only_shown, probe_commands, select_command
from pairsift.curation.browsing.copies import copies_of
from pairsift.curation.browsing.details import details_of
from pairsift.curation.browsing.rejects import examples_of, reasons_of
from pairsift.curation.browsing.teaching import labels_file, teach
from pairsift.schemas.browsing import MOST_MARKS, Mark
from pairsift.schemas.index import Modality
from pairsift.schemas.reasons import Reason
from pairsift.server.guards import MAX_REQUEST_BYTES
from pairsift.server.parameters import Count, Filters, Upload
from pairsift.server.service import SearchService

Marks = Annotated[list[Mark], Body(max_length=MOST_MARKS)]
_IMAGES_OF_A_GROUP, _SECONDS_TO_WAIT = 12, 2


def page_routes(service: SearchService) -> APIRouter:
    routes = APIRouter(prefix="/api")

    async def answer(read: Callable[[Browser], object]) -> Response:
        return JSONResponse(await service.browse(read))

    @routes.get("/info")
    async def info() -> Response:
        return await answer(_info)

    @routes.api_route("/results", methods=["GET", "POST"])
    async def results(
        filters: Filters,
        upload: Upload,
        text: str = "",
        like: str = "",
        k: Count = 48,
        among: Modality = "images",
        sort: str | None = None,
        descending: bool = False,
    ) -> Response:
        is_search = bool(text or like) or upload is not None
        hits = await service.find(text, like, upload, await service.scope(k, among, filters)) if is_search else []
        named = filter(None, [sort, *(each.column for each in filters)])
        names = [name for name in dict.fromkeys(named) if name != "caption"]

        def read(browser: Browser) -> dict[str, Any]:
            mask, conditions = browser.matching(filters), browser.conditions(filters)
            if is_search:
                cards = browser.cards(hits, names)
                conditions.append(only_shown(cards, among))
            else:
                cards = browser.cards_at(browser.first(mask, k, among, sort, descending), names)
            example = browser.cards([browser.pairs.row(like)])[0] if like else None
            command = select_command(browser, conditions)
            return {"cards": cards, "passing": int(mask.sum()), "example": example, "command": command}

        return await answer(read)

    @routes.get("/histogram")
    async def histogram(column: str, filters: Filters) -> Response:
        return await answer(lambda browser: browser.histogram(column, filters))

    @routes.get("/pairs/{key}")
    async def pair(key: str) -> Response:
        return await answer(lambda browser: details_of(browser, key))

    @routes.get("/pairs/{key}/copies")
    async def copies(key: str) -> Response:
        return await answer(lambda browser: browser.cards_at(copies_of(browser, key), SIZE_COLUMNS))

    @routes.get("/duplicates")
    async def duplicates(k: Count = 24) -> Response:
        def read(browser: Browser) -> dict[str, Any] | None:
            if (groups := service.duplicates.groups(browser.dataset, _SECONDS_TO_WAIT)) is None:
                return None
            shown = [
                {"images": len(own), "cards": browser.cards_at(own[:_IMAGES_OF_A_GROUP], SIZE_COLUMNS)}
                for own in groups.first(k)
            ]
            count, command = len(groups.starts), dedup_command(browser)
            return {"groups": shown, "count": count, "copies": len(groups.ordinals) - count, "command": command}

        return await answer(read)

    @routes.get("/rejects")
    async def rejects(reason: Reason | None = None, k: Count = 24) -> Response:
        def read(browser: Browser) -> dict[str, Any]:
            reasons = reasons_of(browser.dataset)
            chosen = next((own for own in reasons if own["reason"] == reason), reasons[0] if reasons else None)
            return {
                "reasons": reasons,
                "chosen": chosen,
                "examples": chosen and examples_of(browser, chosen["reason"], k),
            }

        return await answer(read)

    @routes.post("/probe")
    async def probe(marks: Marks, filters: Filters, k: Count = 24, descending: bool = True) -> Response:
        def read(browser: Browser) -> dict[str, Any]:
            lesson = teach(browser, marks, browser.matching(filters), k, descending)
            return {**lesson, "command": probe_commands(browser, browser.conditions(filters))}

        return await answer(read)

    @routes.post("/labels")
    async def labels(marks: Marks) -> Response:
        return await answer(lambda browser: labels_file(browser, marks))

    return routes


def _info(browser: Browser) -> dict[str, Any]:
    dataset = browser.dataset
    return {
        # The page keeps each dataset's marks under this.
        "id": hashlib.sha256(str(dataset.root).encode(errors="replace")).hexdigest()[:12],
        "version": browser.version,
        "name": dataset.root.name,
        "model": dataset.model.name,
        "pairs": dataset.pairs,
        "rejects": dataset.counts.total() - dataset.pairs,
        "is_derived": dataset.manifest.kind == "derived",
        "is_rated": browser.is_rated,
        "columns": {name: column.kind for name, column in browser.columns.items()},
        "largest_upload": MAX_REQUEST_BYTES,
    }
