"""What a model needs done to images and captions first. It is picklable, and runs without PyTorch."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from pairsift.curation.encoders.partial_import import open_clip_tokenizers
from pairsift.curation.images.resizing import Resize

# Token ids, or text for a tokenizer that lives with the model.
Tokens = list[int] | str

_CHARACTERS_PER_TOKEN = 40
_CACHED_WORDS = 100_000


@dataclass(frozen=True)
class Captions:
    """Cuts captions to what the model can read. Subclasses do as much more as needs no PyTorch."""

    context_length: int

    def __call__(self, text: str) -> Tokens:
        # Byte-pair encoding is quadratic in a word's length, and the model reads only the first tokens.
        limit = _CHARACTERS_PER_TOKEN * self.context_length
        return self._tokens(text if len(text) <= limit else " ".join(text.split())[:limit])

    def _tokens(self, text: str) -> Tokens:
        return text


@dataclass(frozen=True)
class CleanedCaptions(Captions):
    # One of open_clip's names for a way of cleaning.
    clean: str

    def _tokens(self, text: str) -> Tokens:
        return str(open_clip_tokenizers().get_clean_fn(self.clean)(text))


class ClipTokens(Captions):
    def _tokens(self, text: str) -> Tokens:
        """Up to the first end token. Under a causal mask nothing after that can reach it."""
        tokenizer = _clip_tokenizer()
        bound_word_cache(tokenizer)
        ids = [tokenizer.sot_token_id, *tokenizer.encode(text)[: self.context_length - 2], tokenizer.eot_token_id]
        return ids[: ids.index(tokenizer.eot_token_id) + 1]


@cache
def _clip_tokenizer() -> Any:
    return open_clip_tokenizers().SimpleTokenizer()


def bound_word_cache(tokenizer: Any) -> None:
    """open_clip never empties it."""
    if len(getattr(tokenizer, "cache", ())) > _CACHED_WORDS:
        tokenizer.cache = {(word := tokenizer.decoder[special]): word for special in tokenizer.all_special_ids}


@dataclass(frozen=True)
class Preprocessor:
    resize: Resize
    tokenize: Captions
    # Whether images are resized to the very bytes that open_clip gives, as float32 scores must be.
    exact: bool = True
