"""From the name of a reranker to the reranker. Each kind imports its libraries only when it is asked for."""

from pairsift.curation.io.files import location
from pairsift.curation.ranking.reranker import ADAPTER_RECORD, Reranker
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.gallery_options import QueryModelOptions

_ALIASES = {"siglip": "hf-hub:timm/ViT-B-16-SigLIP", "blip": "blip:Salesforce/blip-itm-base-coco"}


def load_reranker(name: str, dataset: Snapshot, options: QueryModelOptions) -> Reranker:
    name = _ALIASES.get(name.lower(), name)
    if not name.startswith(("blip:", "hf-hub:")) and (location(name) / ADAPTER_RECORD).is_file():
        from pairsift.curation.ranking.adapters import AdapterReranker

        return AdapterReranker(location(name), dataset, options)
    from pairsift.curation.ranking import models

    dataset.require_images()
    return (
        models.MatchHead(name.removeprefix("blip:"), options)
        if name.startswith("blip:")
        else models.DualEncoder(name, options)
    )
