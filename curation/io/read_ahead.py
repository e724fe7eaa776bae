"""Reading parts of a file in an object store. By default, each first read there fetches about 50 MB."""

from functools import partial
from typing import IO, Any, cast

from fsspec.caching import BaseCache, register_cache

from pairsift.curation.io.read_cache import current_cache

_MOST_AHEAD = 32 << 20


class _GrowingReadAhead(BaseCache):  # type: ignore[misc]
    """Reads ahead by a quarter of what has been read in a row, so streams are quick and little is wasted."""

    name = "pairsift"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._ahead, self._position, self._read_in_a_row = memoryview(b""), 0, 0

    def _fetch(self, start: int | None, stop: int | None) -> bytes:
        start, stop = start or 0, self.size if stop is None else min(stop, self.size)
        if (length := stop - start) <= 0:
            return b""
        if start != self._position:
            self._ahead, self._read_in_a_row = memoryview(b""), 0
        if len(self._ahead) < length:
            end = min(self.size, stop + min(_MOST_AHEAD, self._read_in_a_row // 4))
            self._ahead = memoryview(bytes(self._ahead) + self.fetcher(start + len(self._ahead), end))
        data, self._ahead = self._ahead[:length], self._ahead[length:]
        self._position, self._read_in_a_row = stop, self._read_in_a_row + length
        return bytes(data)


register_cache(_GrowingReadAhead, clobber=True)


def open_remote(store: Any, name: str, mode: str = "rb", **options: Any) -> IO[bytes]:
    file = store.open(name, mode, cache_type=_GrowingReadAhead.name, **options)
    if mode == "rb" and (cache := current_cache()) and not name.endswith(".tar"):  # images are wanted once
        file.cache.fetcher = partial(cache.read, str(file.details), file.cache.fetcher)
    return cast(IO[bytes], file)
