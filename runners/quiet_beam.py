"""Beam, imported without its noise."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from unittest.mock import patch

__all__ = ["FnApiRunner", "PipelineOptions", "beam", "quietly", "without_notebook_labels"]


@contextmanager
def quietly() -> Iterator[None]:
    """Beam logs through the root logger, which would configure it and print tracebacks of errors that we report."""
    root, silence = logging.getLogger(), logging.NullHandler()
    root.addHandler(silence)
    try:
        yield
    finally:
        root.removeHandler(silence)


def without_notebook_labels() -> AbstractContextManager[object]:
    """In a notebook, Beam would import its interactive runner to label transforms, and that needs a pandas before 3."""
    return patch.object(beam.pipeline, "alter_label_if_ipython", lambda *_: None)


with quietly():
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner
