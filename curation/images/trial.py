"""Trying an image in a process of its own, for a shard whose earlier attempt died.

Run as a module, it decodes each image that it is sent and answers with one byte.
"""

import pickle
import subprocess
import sys
import threading
from contextlib import suppress

from PIL import Image

from pairsift.curation.images.decoding import Picture
from pairsift.schemas.reasons import Reason, Rejected


class TrialDecoder:
    def __init__(self, max_pixels: int) -> None:
        self._max_pixels = max_pixels
        self._idle: list[subprocess.Popen[bytes]] = []
        self._taking = threading.Lock()

    def require_harmless(self, data: bytes) -> None:
        # A second process must die of it too, so that a stray kill condemns no image.
        if not self._survives(data) and not self._survives(data):
            raise Rejected(Reason.DECODER_CRASH, "decoding it kills the process")

    def close(self) -> None:
        while self._idle:
            self._idle.pop().communicate()

    def _survives(self, data: bytes) -> bool:
        with self._taking:
            process = self._idle.pop() if self._idle else self._start()
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            pickle.dump((data, self._max_pixels), process.stdin)
            process.stdin.flush()
        if process.stdout.read(1):
            self._idle.append(process)
            return True
        process.communicate()
        return False

    def _start(self) -> subprocess.Popen[bytes]:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        command = [sys.executable, "-P", "-m", __name__]
        process: subprocess.Popen[bytes] = subprocess.Popen(command, start_new_session=True, **pipes)  # type: ignore[call-overload]
        if not (process.stdout and process.stdout.read(1)):
            raise OSError("The process that tries images did not start")
        return process


def _main() -> None:
    Image.MAX_IMAGE_PIXELS = None  # Picture has the cap
    with suppress(EOFError):
        while True:
            sys.stdout.buffer.write(b".")
            sys.stdout.buffer.flush()
            with suppress(Rejected), Picture(*pickle.load(sys.stdin.buffer)).pixels():
                pass


if __name__ == "__main__":
    _main()
