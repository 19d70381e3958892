"""`wakeline serve` in a process of its own."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

TOKEN, INGEST_TOKEN = "token-for-people", "token-for-spans"


@contextmanager
def serving(*flags, **variables):
    """Gives its address."""
    env = {
        **os.environ,
        "WAKELINE_TOKEN": TOKEN,
        "WAKELINE_INGEST_TOKEN": INGEST_TOKEN,
        **variables,
    }
    command = [sys.executable, "-m", "wakeline", "serve", "--port", "0", *flags]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.fullmatch(rf"Open (\S+)/\?token={TOKEN}\n", server.stdout.readline())[1]
        finally:
            server.terminate()
    assert server.returncode == 0
