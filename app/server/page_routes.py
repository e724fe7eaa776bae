"""The routes that the page uses."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.index import Modality
from pairsift.server.service import SearchService

Count = Annotated[int, Query(ge=1, le=1000)]
_MEDIA_TYPES = {"jpg": "image/jpeg", "png": "image/png", "webp": "image/webp"}


def page_routes(service: SearchService) -> APIRouter:
    routes, gallery = APIRouter(prefix="/api"), service.gallery

    @routes.get("/info")
    def info() -> dict[str, Any]:
        first, dataset = gallery.look_up(lambda pairs: pairs.first_images(48)), gallery.dataset
        return {"name": dataset.root.name, "pairs": dataset.pairs, "model": dataset.model.name, "first": first}

    @routes.get("/search")
    async def by_text_or_example(text: str = "", like: str = "", k: Count = 10, among: Modality = "images") -> Response:
        if bool(text) == bool(like):
            raise PairsiftError("Give either text or like.")
        if text:
            return JSONResponse(await service.by_text(text, k, among))
        vector = await asyncio.to_thread(gallery.look_up, lambda pairs: pairs.image_vector(like))
        return JSONResponse(await service.by_vector(vector, "images", k, among))

    @routes.post("/search")
    async def by_upload(request: Request, k: Count = 10, among: Modality = "images") -> Response:
        return JSONResponse(await service.by_image(await request.body(), k, among))

    @routes.get("/images/{key}")
    def image(key: str) -> Response:
        return Response(
            gallery.look_up(lambda pairs: pairs.image(key)),
            media_type=_MEDIA_TYPES.get(gallery.dataset.image_extension, "image/jpeg"),
        )

    return routes
