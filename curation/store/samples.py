"""Tars of WebDataset samples: KEY.jpg, KEY.json and KEY.txt, in that order."""

import json
import tarfile
from pathlib import Path
from typing import IO, Any, Self

from pairsift.schemas.errors import PairsiftError

_BLOCK = tarfile.BLOCKSIZE
_MEMBERS = 3


class SampleTar:
    """`add` and `copy` return where the sample's image starts."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        self._file = path.open("wb")

    def add(self, metadata: dict[str, Any], image: bytes, extension: str) -> int:
        start = self._file.tell()
        members = {extension: image, "json": json.dumps(metadata).encode(), "txt": (metadata["caption"] or "").encode()}
        for ending, content in members.items():
            member = tarfile.TarInfo(f"{metadata['key']}.{ending}")
            member.size = len(content)
            self._file.writelines([member.tobuf(tarfile.USTAR_FORMAT), content, bytes(-len(content) % _BLOCK)])
        return start + _BLOCK

    def copy(self, source: IO[bytes], key: str, image_offset: int) -> int:
        """Take a sample from another of our tars as it lies there, which is far quicker than making it again."""
        start = self._file.tell()
        source.seek(image_offset - _BLOCK)
        for _ in range(_MEMBERS):
            header = source.read(_BLOCK)
            is_ours = header.startswith(f"{key}.".encode()) and not header[124:135].strip(b"01234567")
            size = -(-int(header[124:135] or b"0", 8) // _BLOCK) * _BLOCK if is_ours else 0
            if not is_ours or len(header) < _BLOCK or len(content := source.read(size)) < size:
                raise PairsiftError(f"The stored image {key} is damaged. Run `pairsift check`.")
            self._file.writelines([header, content])
        return start + _BLOCK

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self._file.write(bytes(2 * _BLOCK))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
