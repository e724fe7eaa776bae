"""`verify serve`: the annotation page, and the researcher's page of progress.

Every request carries its link's token, on loopback too, since a proxy may stand in front. There are no cookies, so
another site can do nothing with a visitor's browser.
"""

import json
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, HTTPException, Request, Response
from fastapi.responses import FileResponse

from pairsift.curation.io.files import is_remote
from pairsift.curation.store.locking import lock
from pairsift.curation.verification.batch import Batch
from pairsift.curation.verification.links import Links, NoParticipant, write_private
from pairsift.curation.verification.work_queue import WorkQueue
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.verification import ABOUT_CHECKS, MEANINGS, QUESTION, SCALE, AnnotationOptions
from pairsift.schemas.verification_rows import ServedLinks, Work
from pairsift.server.running import new_app, run

Item = Annotated[str, Body(embed=True, max_length=100)]
_NOT_OURS = "This link is incomplete, or is for another batch. Ask for your link again."


def serve_batch(batch: Batch, options: AnnotationOptions, on_ready: Callable[[ServedLinks], object]) -> None:
    if is_remote(batch.root):
        raise PairsiftError(f"Copy {batch.root} to this machine first: answers are appended to a file in it.")
    if (
        not all(item["image"].startswith("images/") for item in batch.items.values())
        or not (batch.public / "images").is_dir()
    ):
        raise PairsiftError(f"{batch.root} has no stored images, which this page needs. Use Label Studio instead.")
    with lock(batch.root, batch.root):
        app, queue, links = new_app(), WorkQueue(batch, options), Links(batch)
        named = {
            name: links.for_annotator(name) for name in options.annotator or ([] if options.completion_code else ["me"])
        }
        app.include_router(_annotators_routes(batch, queue, links, options))
        app.include_router(_researchers_routes(batch, queue, links, options))

        def announce(address: str) -> None:
            base = _base(options) or address
            annotators = {name: base + link for name, link in named.items()}
            open_link = base + links.for_participants if options.completion_code else None
            url = next(iter(annotators.values()), open_link or "")
            served = ServedLinks(url=url, progress=base + links.for_researcher, annotators=annotators, open=open_link)
            write_private(batch.links, json.dumps(served, indent=2))
            on_ready(served)

        run(app, "annotate.html", options, announce)


def _base(options: AnnotationOptions) -> str | None:
    return options.public_url and options.public_url.rstrip("/") + "/"


def _annotators_routes(batch: Batch, queue: WorkQueue, links: Links, options: AnnotationOptions) -> APIRouter:
    """They send nothing from the batch's key but what annotators may see."""

    async def annotator(request: Request) -> str:
        try:
            if name := links.annotator_of(request.query_params, is_open=bool(options.completion_code)):
                return name
        except NoParticipant:
            raise HTTPException(428, "Enter your participant id.") from None
        raise HTTPException(401, _NOT_OURS)

    def reply(name: str, work: Work) -> dict[str, Any]:
        return {**work, "code": options.completion_code if queue.has_finished(name) else None}

    routes, images = APIRouter(dependencies=[Depends(annotator)]), {item["image"] for item in batch.items.values()}
    Name = Annotated[str, Depends(annotator)]

    @routes.get("/api/instructions")
    def instructions() -> dict[str, Any]:
        scale = [{"words": words, "meaning": MEANINGS[number]} for number, words in SCALE.items()]
        return {"question": QUESTION, "scale": scale, "checks": ABOUT_CHECKS}

    @routes.post("/api/work")
    def work(name: Name) -> dict[str, Any]:
        return reply(name, queue.work(name))

    @routes.post("/api/answer")
    def answer(name: Name, item: Item, answer: Annotated[int, Body(ge=1, le=len(SCALE))]) -> dict[str, Any]:
        return reply(name, queue.answer(name, item, answer))

    @routes.post("/api/undo")
    def undo(name: Name, item: Item) -> dict[str, Any]:
        return reply(name, queue.undo(name, item))

    @routes.post("/api/skip")
    def skip(name: Name, item: Item) -> dict[str, Any]:
        return reply(name, queue.skip(name, item))

    @routes.get("/images/{file}")
    def image(file: str) -> Response:
        if f"images/{file}" not in images or not (path := batch.public / "images" / file).is_file():
            raise HTTPException(404, "No such image.")
        return FileResponse(path)

    return routes


def _researchers_routes(batch: Batch, queue: WorkQueue, links: Links, options: AnnotationOptions) -> APIRouter:
    async def researcher(request: Request) -> None:
        if not links.is_researcher(request.query_params):
            raise HTTPException(401, "Open the link to the progress page that the server printed.")

    routes = APIRouter(prefix="/api", dependencies=[Depends(researcher)])

    @routes.get("/progress")
    def progress() -> dict[str, Any]:
        open_link = links.for_participants if options.completion_code else None
        return queue.progress() | {"name": batch.root.name, "base": _base(options), "open": open_link}

    @routes.post("/link")
    def link(name: Annotated[str, Body(embed=True, max_length=1000)]) -> str:
        return links.for_annotator(name)

    @routes.post("/overrule")
    def overrule(name: Annotated[str, Body()], trusted: Annotated[bool | None, Body()] = None) -> dict[str, Any]:
        queue.overrule(name, trusted)
        return progress()

    return routes
