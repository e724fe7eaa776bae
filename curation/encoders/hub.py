"""Models' files on the Hugging Face Hub."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_LONGEST_WAIT = 24 * 3600


def configure_hub() -> None:
    """Call it before a library reaches the hub. The client reads its variables once, which may have been already."""
    from huggingface_hub import constants

    os.environ["HF_HUB_DISABLE_TELEMETRY"], constants.HF_HUB_DISABLE_TELEMETRY = "1", True
    # People write a huge time-out to mean none, and above 24 days it overflows in the client's sockets.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _LONGEST_WAIT)


def hub_files(repository: str, revision: str | None, weight_files: Sequence[str], config: str) -> Path:
    """The folder of a hub model, with its small files and the first of `weight_files` that it has."""
    configure_hub()
    from huggingface_hub import snapshot_download

    def download(weights: str, offline: bool) -> Path:
        patterns = ["*.json", "*.txt", "*.model", "*.tiktoken", weights]
        return Path(snapshot_download(repository, revision=revision, allow_patterns=patterns, local_files_only=offline))

    # The cache first: a model that is already here needs no network.
    for offline in (True, False):
        for weights in weight_files:
            with suppress(*([OSError] if offline else [])):
                folder = download(weights, offline)
                if (folder / weights).exists() and (folder / config).exists():
                    return folder
    raise FileNotFoundError(f"the repository has no {config} with {weight_files[0]}")
