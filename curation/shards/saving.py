"""`download`'s work on a batch of images: check each, and make the copy to store."""

from collections.abc import Callable, Sequence
from functools import partial

from pairsift.curation.images.copies import Copier, Copy
from pairsift.curation.shards.inspection import Inspected, Inspector, Item, Outcome, inspect
from pairsift.schemas.options import DownloadOptions
from pairsift.schemas.reasons import Rejected


class Saver:
    batch_size = 8
    threads_per_core = 2  # each spends a while waiting for the interpreter's lock

    def __init__(self, options: DownloadOptions) -> None:
        self._options = options
        self._copier = Copier(options.model_copy(update={"resize_mode": "no"}) if options.keep_original else options)

    def for_shard(self, inspector: Inspector) -> Callable[[Sequence[Item]], list[Outcome]]:
        return inspector.stopwatch("decode and store")(partial(self._save_all, inspector))

    def _save_all(self, inspector: Inspector, items: Sequence[Item]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for item in items:
            if image := inspect(item, inspector, outcomes):
                try:
                    copy = self._copy(image)
                except Rejected as problem:
                    outcomes += image.rejections(problem)
                    continue
                result = image.facts | {"width": copy.width, "height": copy.height}
                outcomes += [Outcome(row.position, result, copy.data) for row in image.rows]
        return outcomes

    def _copy(self, image: Inspected) -> Copy:
        options, picture = self._options, image.picture
        needs_no_change = (
            picture.is_plain_jpeg and options.encode_format == "jpg" and not self._copier.changes_size(picture)
        )
        as_served = not image.boxes and (options.keep_original or (options.skip_reencode and needs_no_change))
        # Bytes kept as served are still decoded, at the smallest scale, to prove that they are an image.
        with picture.pixels(0.1 if as_served else self._copier.scale(picture)) as pixels:
            image.learn_from(pixels)
            if as_served:
                return Copy(picture.data, *picture.upright_size)
            return self._copier.copy(picture, pixels, image.boxes)
