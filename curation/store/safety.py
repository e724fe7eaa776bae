"""Which images a dataset's `nsfw` column calls safe. An image counts as rated if any of its pairs is."""

from pairsift.curation.filters.conditions import own_names
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import roles_of

# The column can be a probability, true or false, or a word, as in LAION's UNLIKELY, UNSURE and NSFW.
_IS_UNSAFE = """coalesce(
    try_cast(nsfw::TEXT AS DOUBLE) >= 0.5,
    lower(nullif(trim(nsfw::TEXT), '')) NOT IN ('false', 'no', 'n', 'unlikely', 'safe', 'sfw', 'normal', 'neutral')
)"""
# Conditions. An image that has not been rated meets neither.
SAFE, UNSAFE = (
    f"image_id IN (SELECT image_id FROM pairs GROUP BY image_id HAVING {negation}bool_or({_IS_UNSAFE}))"
    for negation in ("NOT ", "")
)


def is_rated(dataset: Snapshot) -> bool:
    return "nsfw" in (*dataset.schema.names, *own_names(dataset.schema.names, roles_of(dataset)))
