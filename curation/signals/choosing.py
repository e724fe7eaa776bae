"""From `score`'s name and options to a signal. Each kind imports its libraries only when it is asked for."""

import hashlib
import posixpath
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from pairsift.curation.io.files import location
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.base import flag
from pairsift.schemas.columns import KeyReport, ProbeQuality, ScoreOptions
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.signals import Signal

BUILT_IN = ("contrast", "nsfw", "phash")
# The options that choose a kind of signal, each with those that may go with it.
_KINDS = {
    "model": {"caption"},
    "caption": {"model"},
    "classifier": {"label"},
    "head": {"activation"},
    "examples": set[str](),
    "function": set[str](),
}
_DETAILS = ("label", "activation", "bank")


@dataclass
class Choice:
    signal: Signal
    # The user's function or Signal.
    own_code: object = None
    state: list[str] = field(default_factory=list)
    keys: KeyReport | None = None
    quality: ProbeQuality | None = None


def choose_signal(name: str, dataset: Snapshot, options: ScoreOptions) -> Choice:
    kind = _kind_of(name, options)
    if kind == "function":
        from pairsift.curation.signals.functions import RowFunction, load_function

        own = load_function(options.function) if isinstance(options.function, str) else options.function
        if not callable(own):
            raise PairsiftError("--function must be a function, a Signal, or FILE.py:NAME.")
        return Choice(own if isinstance(own, Signal) else RowFunction(own, name, dataset), own)
    if kind == "examples":
        from pairsift.curation.signals.joining import KeyedTable
        from pairsift.curation.signals.probes import fit_probe

        with closing(KeyedTable(dataset, location(options.examples), None)) as examples:
            probe, quality = fit_probe(name, dataset, examples)
        return Choice(probe, keys=examples.report, quality=quality)
    if kind == "contrast":
        return _contrast(name, dataset, options)
    return Choice(_plain_signal(kind, name, dataset, options))


def _kind_of(name: str, options: ScoreOptions) -> str:
    given = [each for each in (*_KINDS, *_DETAILS) if getattr(options, each) is not None]
    kind = next((each for each in given if each in _KINDS), name if name in BUILT_IN else None)
    if kind is None:
        raise PairsiftError(
            f"{name} is not one of the built-in signals ({', '.join(BUILT_IN)}). "
            f"Give one of {', '.join(map(flag, _KINDS))}."
        )
    allowed = {kind, *_KINDS.get(kind, {"bank"} if kind == "contrast" else ())}
    if extra := [each for each in given if each not in allowed]:
        raise PairsiftError(
            f"{flag(extra[0])} does not go with {flag(kind) if kind in _KINDS else kind}. Leave it out."
        )
    return kind


def _contrast(name: str, dataset: Snapshot, options: ScoreOptions) -> Choice:
    from pairsift.curation.signals.contrast import Contrast, sample_bank

    if options.bank:
        bank = Snapshot(location(options.bank)).require_pairs().require_model_of(dataset)
        return Choice(Contrast(name, bank, sample_bank(bank), bank.digest))
    earlier = None if options.replace else dataset.added.get(name)
    keys = (earlier.record.state if earlier else None) or sample_bank(dataset)
    return Choice(Contrast(name, dataset, keys, hashlib.sha256(" ".join(keys).encode()).hexdigest()), state=keys)


def _plain_signal(kind: str, name: str, dataset: Snapshot, options: ScoreOptions) -> Signal:
    if kind == "phash":
        from pairsift.curation.signals.phash import PerceptualHash

        return PerceptualHash()
    if options.head:
        from pairsift.curation.signals.heads import load_head

        return load_head(name, location(options.head), options.activation, dataset.dimensions)
    if kind in ("model", "caption"):
        from pairsift.curation.signals.cosine import Cosine

        return Cosine(name, dataset, options)
    from pairsift.curation.signals.classifier import NSFW_LABEL, NSFW_MODEL, Classifier

    label = options.label or (NSFW_LABEL if name == "nsfw" else None)
    return Classifier(name, options.classifier or NSFW_MODEL, label, options.device, options.precision)


def command_for(name: str, options: ScoreOptions) -> list[str]:
    """For the card, which holds no path of this machine."""
    words = ["score", name]
    for option in (*_KINDS, *_DETAILS):
        if (value := getattr(options, option)) is not None:
            if callable(value):
                value = f"YOUR_FILE.py:{getattr(value, '__name__', type(value).__name__)}"
            is_path = option in ("head", "examples", "function", "bank") or (
                option in ("model", "classifier") and Path(value).expanduser().exists()
            )
            words += [flag(option), posixpath.basename(str(value).rstrip("/")) if is_path else value]
    return words
