"""Each way of ranking, on Flickr8k's test split. Banks and adapters come from its training split alone."""

import time

import pairsift
from benchmarks.galleries import MODEL, curated, under_siglip
from benchmarks.harness import arguments, fresh, report


def measure(name, dataset, **options):
    started = time.monotonic()
    result = pairsift.eval(dataset, **options)
    figures = {way: [round(result[way][f"r@{k}"], 2) for k in (1, 5, 10)] for way in ("t2i", "i2t")}
    report(name, **figures, eval_seconds=round(time.monotonic() - started, 1), query_ms=query_ms(dataset, options))


def query_ms(dataset, options):
    """The median of nine text queries through an open Gallery. Their hits are new to any reranker."""
    gallery, times = pairsift.Gallery(dataset, **{name: options[name] for name in options.keys() - {"prompt"}}), []
    for text in [
        "snow",
        "a dog",
        "a bicycle",
        "children",
        "the sea",
        "a crowd",
        "a climber",
        "football",
        "a horse",
        "a guitar",
    ]:
        started = time.monotonic()
        gallery.search(text)
        times.append(time.monotonic() - started)
    return round(1000 * sorted(times[1:])[4])


def adapters(test, train, work):
    losses = [{"loss": loss} for loss in ("softmax", "hinge", "hardest")]
    for choice in [*losses, *({"pooling": pooling} for pooling in ("sum-max", "mean-max", "attention"))]:
        started, name = time.monotonic(), next(iter(choice.values()))
        try:
            record = pairsift.adapt(train, folder := fresh(work / f"adapter-{name}"), **choice)
        except pairsift.PairsiftError as error:
            report(f"adapt {name}", refused=str(error), fit_seconds=round(time.monotonic() - started))
            continue
        report(f"adapt {name}", before=record.before, after=record.after, fit_seconds=round(time.monotonic() - started))
        measure(f"adapter {name}", test, rerank=folder)


def main():
    options = arguments(__doc__).parse_args()
    test, train = (curated(options.data, options.work, split) for split in ("test", "train"))
    measure("CLIP", test)
    measure("prompt", test, prompt="a photo of")
    for method in ("nnn", "qb-norm"):
        measure(method, test, hubness=method, bank=train)
    adapters(test, train, options.work)
    measure("reranked by SigLIP", test, rerank="siglip")
    measure("SigLIP", under_siglip(test))
    corrected = {"hubness": "nnn", "bank": under_siglip(train)}
    measure("SigLIP, nnn", under_siglip(test), **corrected)
    # The share that did best within the training split.
    measure("SigLIP, nnn, blended with CLIP", under_siglip(test), **corrected, rerank=MODEL, blend=0.15)


if __name__ == "__main__":
    main()
