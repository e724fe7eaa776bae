"""Beam, imported without its noise."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["FnApiRunner", "PipelineOptions", "beam", "quietly"]


@contextmanager
def quietly() -> Iterator[None]:
    """Beam logs through the root logger, which would configure it and print tracebacks of errors that we report."""
    root, silence = logging.getLogger(), logging.NullHandler()
    root.addHandler(silence)
    try:
        yield
    finally:
        root.removeHandler(silence)


with quietly():
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner
