import os
import stat
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import wakeline

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX file names, modes or signals")


def snapshot(folder):
    """Everything that a rollback promises to restore, read without wakeline."""
    found = {}
    for path in [folder, *folder.rglob("*")] if folder.exists() else []:
        mode = path.lstat().st_mode
        if ".wakeline" in path.relative_to(folder).parts:
            continue
        if stat.S_ISLNK(mode):
            found[path] = str(path.readlink())
        else:
            found[path] = mode, path.read_bytes() if stat.S_ISREG(mode) else None
    return found


def data_folder():
    """Where the journal and the backups are. Its layout is a released format."""
    return Path(os.environ["WAKELINE_DATA_DIR"], "ledger")


def await_a_heartbeat():
    """After it, all that has changed so far is known to have changed while the watchers lived."""
    clearly_later, deadline = time.time() + 0.1, time.monotonic() + 60
    while any(lease.stat().st_mtime < clearly_later for lease in data_folder().glob("*.lease")):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def backup_of(sha256):
    return data_folder() / "backups" / sha256[:2] / sha256[2:]


def backups():
    return {path.parent.name + path.name for path in data_folder().glob("backups/??/*")}


def watched(watch, *steps):
    """Runs each step as a watched tool of one agent, and returns the run's id."""
    with wakeline.agent("editor") as run:
        for step in steps:
            with wakeline.tool("step", watch=watch):
                step()
    return run.id


def changes_of(run_id):
    return list(wakeline.inspect(run_id).changes)


def summary(run_id):
    return [(change.action, os.path.split(change.target)[1]) for change in changes_of(run_id)]


def names(items):
    return [os.path.split(item.target)[1] for item in items]


def start_python(code, *arguments):
    prelude = "import os, shutil, sys, time, wakeline\nfrom pathlib import Path\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
