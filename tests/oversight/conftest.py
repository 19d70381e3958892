import subprocess
import sys
import textwrap

import pytest

import wakeline
from tests.support import internals


@pytest.fixture
def blocked():
    """Call an agent that must block, as the run `run_id` if given, and return the stop."""

    def call(agent, *args, run_id=None):
        with wakeline.context(run_id=run_id), pytest.raises(wakeline.ApprovalRequired) as caught:
            agent(*args)
        return caught.value

    return call


@pytest.fixture
def program(tmp_path):
    """Write a script, and return a function that starts it in a process of its own."""
    started = []

    def write(source):
        path = tmp_path / "program.py"
        path.write_text(textwrap.dedent(source))

        def start(*arguments):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            started.append(subprocess.Popen([sys.executable, "-u", path, *arguments], **pipes))
            return started[-1]

        return start

    yield write
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def queue_store(tmp_path, monkeypatch):
    """tests/stack/store/test_queue_on_postgres.py runs the tests that use this on PostgreSQL."""
    internals.set_limits(monkeypatch, poll_seconds=0.02)
    monkeypatch.setenv("WAKELINE_STORE", path := str(tmp_path / "queue.db"))
    return path
