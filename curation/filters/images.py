"""Filters on an image's size, which its header gives before any pixel is decoded."""

from dataclasses import dataclass

from pairsift.schemas.options import FilterOptions
from pairsift.schemas.reasons import Reason


@dataclass
class FileSize:
    smallest: int
    reason = Reason.SMALL_FILE

    def objection(self, size: int) -> str | None:
        return f"{size} bytes" if size < self.smallest else None


@dataclass
class ShorterSide:
    smallest: int
    reason = Reason.SMALL_SIDE

    def objection(self, shorter: int, longer: int) -> str | None:
        return f"shorter side {shorter}" if shorter < self.smallest else None


@dataclass
class AspectRatio:
    largest: float
    reason = Reason.ASPECT_RATIO

    def objection(self, shorter: int, longer: int) -> str | None:
        return f"{longer / shorter:.2f} to 1" if longer > self.largest * shorter else None


SizeFilter = ShorterSide | AspectRatio


def size_filters(options: FilterOptions) -> list[SizeFilter]:
    filters: list[SizeFilter] = [ShorterSide(options.min_side)] if options.min_side else []
    return [*filters, AspectRatio(options.max_aspect)] if options.max_aspect else filters
