import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

from wakeline.schema.rows import RunRow
from wakeline.store import run_search

ROOT = Path(__file__).parents[2]


def run_row(run_id, **fields):
    counts = ["ordinal", "unpriced_calls", "unmetered_calls", "model_calls", "tool_calls"]
    row = {
        **dict.fromkeys(RunRow._fields),
        **dict.fromkeys(counts, 0),
        "id": run_id,
        "root_id": run_id,
        "kind": "agent",
        "agent": "agent",
        "state": "{}",
        "status": "completed",
        "started_ns": 1,
        "ended_ns": 2,
        "seconds": 0.0,
        "attempt": 1,
        "revision": 1,
    }
    return RunRow(**row | fields)


class Child(subprocess.Popen):
    def freeze(self):
        self.send_signal(signal.SIGSTOP)

    def finish(self, code=0, *, quiet=True):
        """Its output, once it has ended with `code`. `.errors` holds the rest."""
        try:
            output, self.errors = self.communicate(timeout=500)
        finally:
            self.kill()
        assert self.returncode == code, self.errors
        assert not (quiet and self.errors), self.errors
        return output

    def __exit__(self, *details):
        self.kill()
        return super().__exit__(*details)


def start_python(code, *arguments, store, endpoint="", env=(), **options):
    """Run `code`, a path or source text, in a process of its own."""
    program = [code] if isinstance(code, Path) else ["-c", textwrap.dedent(code)]
    settings = {"WAKELINE_STORE": str(store), "WAKELINE_ENDPOINT": endpoint, **dict(env)}
    return Child(
        [sys.executable, *program, *arguments],
        env={**os.environ, "PYTHONPATH": str(ROOT), **settings},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def select(tx, limit=10**6, **wanted):
    rows = run_search.page(tx, run_search.Filter(**wanted), 10**6)
    return [row for row in rows if wanted.get("status") in (None, row.status)][:limit]
