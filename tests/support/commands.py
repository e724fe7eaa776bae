"""Running the command line, its servers and a browser."""

import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from pairsift.cli import main


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as end:
        main([str(argument) for argument in arguments])
    return end.value.code, capsys.readouterr().out


def without_progress(stderr):
    return re.sub(r"(?m)^[A-Z][\w ]+: [\d,/]+ rows.*\n", "", stderr)


def start(*arguments, **options):
    command = [sys.executable, "-m", "pairsift", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


@contextmanager
def serving(*arguments, port=0):
    with start(*arguments, "--port", port, "--json") as server:
        try:
            yield json.loads(server.stdout.readline())["url"], server
        finally:
            server.send_signal(signal.SIGINT)
            assert "Traceback" not in server.communicate(timeout=30)[1]
