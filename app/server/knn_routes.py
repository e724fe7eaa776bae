"""clip-retrieval's service, as its ClipClient calls it. That sends JSON without saying so."""

from contextlib import suppress
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from pairsift.curation.browsing.browser import Browser
from pairsift.curation.store.safety import SAFE
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.hits import Pair
from pairsift.server.service import Scope, SearchService, from_base64


class KnnRequest(BaseModel):
    """Its other fields (the index's name, `deduplicate`, the violence and aesthetic models) have no effect here."""

    text: str | None = Field(None, max_length=100_000)
    image: str | None = None
    image_url: str | None = None
    embedding_input: list[float] | None = Field(None, max_length=100_000)
    modality: Literal["image", "text"] = "image"
    num_images: int = Field(40, ge=1, le=10_000)
    use_safety_model: bool | None = False


class MetadataRequest(BaseModel):
    ids: list[int] = Field(max_length=10_000)


def knn_routes(service: SearchService) -> APIRouter:
    routes, gallery = APIRouter(), service.gallery

    @routes.get("/indices-list")
    def indices() -> list[str]:
        return [gallery.dataset.root.name]

    @routes.post("/knn-service")
    async def knn(request: Request) -> Response:
        asked = KnnRequest.model_validate_json(await request.body())
        only_safe = asked.use_safety_model and await service.browse(lambda browser: browser.is_rated)
        scope = Scope(
            asked.num_images, "images" if asked.modality == "image" else "captions", (SAFE,) if only_safe else ()
        )
        if asked.text:
            hits = await service.by_text(asked.text, scope)
        elif asked.embedding_input:
            hits = await service.by_vector(asked.embedding_input, "captions", scope)
        elif asked.image or asked.image_url:
            image = from_base64(asked.image) if asked.image else await service.download(asked.image_url or "")
            hits = await service.by_image(image, scope)
        else:
            raise PairsiftError("Give text, image, image_url or embedding_input.")
        return JSONResponse([_metadata(hit) | {"id": int(hit["key"]), "similarity": hit["score"]} for hit in hits])

    @routes.post("/metadata")
    async def metadata(request: Request) -> Response:
        numbers = MetadataRequest.model_validate_json(await request.body()).ids

        def look_up(browser: Browser) -> list[dict[str, Any]]:
            pairs, found = browser.pairs, {}
            for number in sorted(set(numbers)):  # a shard at a time
                with suppress(KeyError):
                    found[number] = _metadata(pairs.row(pairs.key_of(number)))
            return [{"id": number, "metadata": found[number]} for number in numbers if number in found]

        return JSONResponse(await service.browse(look_up))

    return routes


def _metadata(row: Pair) -> dict[str, object]:
    return {"url": row["url"], "caption": row["caption"], "uid": row["uid"]}
