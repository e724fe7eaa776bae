"""What is fetched from an object store, counted where s3fs receives it."""

from collections import Counter
from contextlib import contextmanager
from unittest import mock

from s3fs import S3FileSystem


@contextmanager
def bytes_fetched():
    """Yields the bytes of each file that this process has been sent."""
    fetched, real = Counter(), S3FileSystem._call_s3

    async def call(store, method, *arguments, **options):
        answer = await real(store, method, *arguments, **options)
        if method == "get_object":
            fetched[options["Key"]] += answer["ContentLength"]
        return answer

    with mock.patch.object(S3FileSystem, "_call_s3", call):
        yield fetched
