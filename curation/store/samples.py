"""Tars of WebDataset samples: KEY.jpg, KEY.json and KEY.txt, in that order."""

import io
import json
import tarfile
from pathlib import Path
from typing import Any, Self

from pairsift.curation.io.files import Span
from pairsift.schemas.errors import PairsiftError

_BLOCK = tarfile.BLOCKSIZE
_MEMBERS = 3
# Where a tar header keeps a member's name, size and checksum.
_NAME, _SIZE, _CHECKSUM = slice(0, 100), slice(124, 135), slice(148, 154)
_BLANK_HEADER = tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)


def sample_span(image_offset: int, next_image_offset: int | None) -> Span:
    """A sample reaches to the next one in its tar."""
    return image_offset - _BLOCK, None if next_image_offset is None else next_image_offset - _BLOCK


def sample_files(metadata: dict[str, Any], image: bytes, extension: str, with_caption: bool = True) -> dict[str, bytes]:
    files = {extension: image, "json": json.dumps(metadata, default=str).encode()}
    if with_caption:
        files["txt"] = (metadata["caption"] or "").encode()
    return {f"{metadata['key']}.{ending}": content for ending, content in files.items()}


def member_header(name: str, size: int) -> bytes:
    """What tarfile would write for a name of up to 100 bytes, but sooner."""
    named, sized = name.encode(), b"%011o" % size
    checksum = int(_BLANK_HEADER[_CHECKSUM], 8) + sum(named) + sum(sized) - sum(_BLANK_HEADER[_SIZE])
    header = bytearray(_BLANK_HEADER)
    header[_NAME], header[_SIZE], header[_CHECKSUM] = named.ljust(_NAME.stop, b"\0"), sized, b"%06o" % checksum
    return bytes(header)


class SampleTar:
    """`add` and `copy` return where the sample's image starts."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        self._file = path.open("wb")

    def add(self, metadata: dict[str, Any], image: bytes, extension: str, with_caption: bool = True) -> int:
        start = self._file.tell()
        for name, content in sample_files(metadata, image, extension, with_caption).items():
            self._file.writelines([member_header(name, len(content)), content, bytes(-len(content) % _BLOCK)])
        return start + _BLOCK

    def copy(self, sample: bytes, key: str) -> int:
        """Take a sample as it lay in another of our tars, which is far quicker than making it again."""
        start, source = self._file.tell(), io.BytesIO(sample)
        for _ in range(_MEMBERS):
            header = source.read(_BLOCK)
            is_ours = header.startswith(f"{key}.".encode()) and not header[_SIZE].strip(b"01234567")
            size = -(-int(header[_SIZE] or b"0", 8) // _BLOCK) * _BLOCK if is_ours else 0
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
