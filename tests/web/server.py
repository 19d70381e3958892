"""`wakeline serve` in a process of its own, and what its store holds."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

from tests.support.internals import query, store

TOKEN, INGEST_TOKEN = "token-for-people", "token-for-spans"


@contextmanager
def serving(*flags, kill=False, python=sys.executable, **variables):
    """Gives its address. With `kill`, it ends as in a crash."""
    env = {
        **os.environ,
        "WAKELINE_TOKEN": TOKEN,
        "WAKELINE_INGEST_TOKEN": INGEST_TOKEN,
        **variables,
    }
    command = [python, "-m", "wakeline", "serve", "--port", "0", *flags]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.fullmatch(rf"Open (\S+)/\?token={TOKEN}\n", server.stdout.readline())[1]
        finally:
            server.kill() if kill else server.terminate()
    assert kill or server.returncode == 0


def contents():
    """Every row of the store, as text."""
    on_postgres = store().location.startswith("postgresql")
    tables = query(
        "SELECT tablename FROM pg_tables WHERE schemaname = 'wakeline'"
        if on_postgres
        else "SELECT name FROM sqlite_master WHERE type = 'table'"
    )
    rows = (f"{name}: {row}" for (name,) in tables for row in query(f"SELECT * FROM {name}"))
    return "\n".join(sorted(rows))
