"""Which caption belongs to which image. One rule serves folders, tars and zips, and it goes by names alone."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from pairsift.curation.sources.file_kinds import CAPTION_SUFFIXES, IMAGE_SUFFIXES, split_suffix, storable


class File(NamedTuple):
    name: str
    size: int
    # In an archive, where its data (tar) or its header (zip) starts.
    offset: int | None = None
    # In a folder, anything that changes when the file is written.
    modified: object = None
    # Whether it is a regular file on this machine, reached through no link.
    is_plain: bool = False
    problem: str | None = None


@dataclass(slots=True)
class Sample:
    """An image with its sidecars, or sidecars whose image is missing."""

    # WebDataset's name for it.
    key: str
    image: File | None
    caption: File | None = None
    record: File | None = None
    problem: str | None = None
    # The sidecars that may or may not be its own.
    doubtful: tuple[File, ...] = ()

    @property
    def files(self) -> list[File]:
        return [*filter(None, (self.image, self.caption, self.record)), *self.doubtful]


class Pairing(NamedTuple):
    samples: list[Sample]
    # Sidecars that name no image, and those whose image has a better one.
    orphans: list[File]
    outranked: list[File]


# WebDataset's named fields, as in 001.image.jpg. A number there is part of the name, as in cat.1.jpg.
_IMAGE_FIELDS = re.compile(r"(\.[a-z][\w-]*)+$")
_SIDECAR_FIELD = re.compile(r"\.(captions?|text|txt|meta|metadata|info|supplemental-metadata)$")
_CAPTION_FOLDERS = {"captions", "caption", "texts", "text", "txt", "descriptions", "prompts"}


def folded_name(name: str) -> str:
    """macOS and Windows take names for the same whatever their Unicode normalisation and letter case."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name.casefold())


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _keys_with_fields(image: str) -> set[str]:
    return {folded_name(image), stem := folded_name(_stem(image)), _IMAGE_FIELDS.sub("", stem)}


def _keys_in_any_folder(image: str) -> set[str]:
    """The path with `*` for one of its folders, or added."""
    parts = folded_name(image).split("/")
    paths = {
        "/".join([*parts[:n], "*", *parts[n + skip :]]) for n in range(len(parts)) for skip in (0, n < len(parts) - 1)
    }
    return paths | set(map(_stem, paths))


def _key_outside_caption_folder(base: str) -> str:
    *folders, name = folded_name(base).split("/")
    at = max((n for n, folder in enumerate(folders) if folder in _CAPTION_FOLDERS), default=None)
    return "" if at is None else "/".join([*folders[:at], "*", *folders[at + 1 :], name])


class _Rule(NamedTuple):
    image_keys: Callable[[str], Iterable[str]]
    # From a sidecar's name without its extension.
    sidecar_key: Callable[[str], str]
    # Whether a sidecar goes to the one image of its name that has none yet.
    is_exact: bool = False


# The most specific comes first: a.png.txt, a.txt, A.TXT, a.caption.txt for a.image.png, captions/a.txt.
_WITH_FIELDS = _Rule(_keys_with_fields, lambda base: _SIDECAR_FIELD.sub("", folded_name(base)))
_RULES = (
    _Rule(lambda image: [image], str, is_exact=True),
    _Rule(lambda image: [_stem(image)], str, is_exact=True),
    _Rule(lambda image: [folded_name(image), folded_name(_stem(image))], folded_name),
    _WITH_FIELDS,
    _Rule(_keys_in_any_folder, _key_outside_caption_folder),
)


class _Matching:
    """Of distinct image names with distinct sidecar names."""

    def __init__(self, images: Sequence[str], sidecars: list[str]) -> None:
        self.sidecar_of: dict[str, str] = {}
        self.doubts: dict[str, list[str]] = {}
        self.outranked: list[str] = []
        self.with_fields: set[str] = set()
        for rule in _RULES:
            keys = {name: rule.sidecar_key(_stem(name)) for name in sidecars}
            found: dict[str, list[str]] = {key: [] for key in keys.values() if key}
            for image in images if found else ():
                for key in found.keys() & rule.image_keys(image):
                    found[key].append(image)
            self._settle({name: found[key] for name, key in keys.items() if found.get(key)}, rule)
            sidecars = [name for name, key in keys.items() if not found.get(key)]
        self.orphans = sidecars

    def _settle(self, candidates: dict[str, list[str]], rule: _Rule) -> None:
        claims, contested = defaultdict[str, list[str]](list), set[str]()
        for sidecar, images in candidates.items():
            free = [image for image in images if image not in self.sidecar_of and image not in self.doubts]
            for image in free:
                claims[image].append(sidecar)
            if not free:
                self.outranked.append(sidecar)
            elif len(free if rule.is_exact else images) > 1:
                contested.update(free)
        for image, own in claims.items():
            best = [name for name in own if name.lower().endswith(CAPTION_SUFFIXES[0])] or own
            if image in contested or len(best) > 1:
                self.doubts[image] = own
                continue
            self.sidecar_of[image] = best[0]
            self.outranked += [name for name in own if name != best[0]]
            self.with_fields.update([image] if rule is _WITH_FIELDS else ())


def pair_files(files: Sequence[File]) -> Pairing:
    """A sample for each image. Where a caption could be another image's, the sample has a problem and no caption."""
    copies = defaultdict[str, list[int]](list)
    for position, file in enumerate(files):
        copies[file.name].append(position)
    suffixes = {name: split_suffix(name)[1] for name in copies}
    images = [name for name, suffix in suffixes.items() if suffix in IMAGE_SUFFIXES]
    texts, records = (
        _Matching(images, [name for name, suffix in suffixes.items() if suffix in own])
        for own in (CAPTION_SUFFIXES, (".json",))
    )

    def files_named(names: Iterable[str]) -> list[File]:
        return [files[position] for name in names for position in copies[name]]

    samples = []
    for image in images:
        caption, record, key = texts.sidecar_of.get(image), records.sidecar_of.get(image), _stem(image)
        if image in texts.with_fields or image in records.with_fields:
            key = key[: found.start()] if (found := _IMAGE_FIELDS.search(key.lower())) else key
        sidecars = [name for name in (caption, record) if name]
        doubts = [] if caption else texts.doubts.get(image) or records.doubts.get(image, [])
        if doubts:
            problem = f"it is unclear whether its caption is in {' or '.join(doubts[:3])}; name that {image}.txt"
        elif not _are_in_step([copies[name] for name in (image, *sidecars)]):
            problem = "its name is in the archive several times, and it is unclear which caption is whose"
        else:
            for turn in range(len(copies[image])):
                own = [files[copies[name][turn]] if name else None for name in (image, caption, record)]
                samples.append(Sample(key, own[0], own[1], own[2]))
            continue
        doubtful = tuple(files_named([*doubts, *sidecars]))
        samples += [Sample(key, file, problem=storable(problem), doubtful=doubtful) for file in files_named([image])]
    in_doubt = {file.name for sample in samples for file in sample.doubtful}
    spare = {name for names in records.doubts.values() for name in names}.union(texts.outranked, records.outranked)
    return Pairing(samples, files_named([*texts.orphans, *records.orphans]), files_named(sorted(spare - in_doubt)))


def _are_in_step(positions: list[list[int]]) -> bool:
    """Whether files with repeated names come as one whole sample after another, as in tars that were joined."""
    if len(set(map(len, positions))) > 1:
        return False
    return len(positions[0]) == 1 or all(
        max(one) < min(next_one) for one, next_one in pairwise(zip(*positions, strict=True))
    )
