"""The documented HTTP API: search, and stored images."""

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from pairsift.curation.browsing.browser import Browser
from pairsift.schemas.index import Modality
from pairsift.server.parameters import Count, Filters, Upload
from pairsift.server.service import SearchService

_MEDIA_TYPES = {"jpg": "image/jpeg", "png": "image/png", "webp": "image/webp"}


def search_routes(service: SearchService) -> APIRouter:
    routes = APIRouter(prefix="/api")

    @routes.api_route("/search", methods=["GET", "POST"])
    async def search(
        filters: Filters, upload: Upload, text: str = "", like: str = "", k: Count = 10, among: Modality = "images"
    ) -> Response:
        return JSONResponse(await service.find(text, like, upload, await service.scope(k, among, filters)))

    @routes.get("/images/{key}")
    async def image(key: str, v: str = "") -> Response:
        def read(browser: Browser) -> Response:
            data = browser.pairs.image(key)
            if v and v != browser.image_version(key):
                raise KeyError(key)
            return Response(data, media_type=_MEDIA_TYPES.get(browser.dataset.image_extension, "image/jpeg"))

        return await service.browse(read)

    return routes
