"""Rerankers that are models of their own: a stronger dual encoder, and a cross-encoder's match head."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from pairsift.curation.encoders.checkpoints import find_checkpoint
from pairsift.curation.encoders.devices import choose_device
from pairsift.curation.encoders.encoder import Vectors, load_encoder
from pairsift.curation.encoders.hub import configure_hub
from pairsift.curation.images.decoders import loaded
from pairsift.curation.ranking.reranker import FeatureCache, Item
from pairsift.curation.shards.embedding import Embedder
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.options import ModelOptions

_CACHED_ITEMS = 100_000
_CAPTIONS_AT_A_TIME, _CAPTION_TOKENS = 32, 64


class DualEncoder:
    def __init__(self, name: str, options: ModelOptions) -> None:
        embedder = Embedder(load_encoder(find_checkpoint(name), options.device, options.precision))
        self._images = FeatureCache(lambda items: list(embedder.images([i.content for i in items])), _CACHED_ITEMS)
        self._texts = FeatureCache(lambda items: list(embedder.captions([i.content for i in items])), _CACHED_ITEMS)

    def scores(self, pairs: Sequence[tuple[Item, Item]]) -> Vectors:
        images, captions = zip(*pairs, strict=True)
        return np.fromiter(map(np.dot, self._images(images), self._texts(captions), strict=True), np.float32)


class MatchHead:
    """BLIP's image-text matching head. A score is the log-odds of a match. Each image is encoded once."""

    def __init__(self, name: str, options: ModelOptions) -> None:
        configure_hub()
        self._device = choose_device(options.device)
        try:
            from transformers import BlipForImageTextRetrieval, BlipProcessor

            self._processor: Any = BlipProcessor.from_pretrained(name)
            model, loading = BlipForImageTextRetrieval.from_pretrained(name, output_loading_info=True)
        except Exception as error:  # the hub's client and transformers raise many unrelated types
            raise PairsiftError(
                f"The reranker {name} is not available ({first_line(error)}). Check the name and the network, "
                "and that pairsift's `transformers` extra is installed."
            ) from error
        if any(key.startswith("itm_head") for key in loading["missing_keys"]):  # it would be left random
            raise PairsiftError(f"{name} has no match head. Use a BLIP-ITM model.")
        self._model = model.to(self._device).eval()

    @torch.inference_mode()
    def scores(self, pairs: Sequence[tuple[Item, Item]]) -> Vectors:
        rows_of: dict[str, list[int]] = {}
        for row, (image, _) in enumerate(pairs):
            rows_of.setdefault(image.name, []).append(row)
        scores = np.zeros(len(pairs), np.float32)
        for rows in rows_of.values():
            pixels = loaded(
                pairs[rows[0]][0].content,
                lambda image: self._processor(images=Image.fromarray(image), return_tensors="pt"),
            )
            patches = self._model.vision_model(pixels["pixel_values"].to(self._device))[0]
            for start in range(0, len(rows), _CAPTIONS_AT_A_TIME):
                batch = rows[start : start + _CAPTIONS_AT_A_TIME]
                scores[batch] = self._match(patches, [pairs[row][1].content for row in batch])
        return scores

    def _match(self, patches: torch.Tensor, captions: list[str]) -> Any:
        cut = {"padding": True, "truncation": True, "max_length": _CAPTION_TOKENS, "return_tensors": "pt"}
        tokens = self._processor.tokenizer(captions, **cut).to(self._device)
        states = self._model.text_encoder(
            input_ids=tokens["input_ids"],
            attention_mask=tokens["attention_mask"],
            encoder_hidden_states=patches.expand(len(captions), -1, -1),
        )[0]
        logits = self._model.itm_head(states[:, 0])
        return (logits[:, 1] - logits[:, 0]).float().cpu().numpy()
