import subprocess
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

USERS_TESTS = """
import os, pytest, wakeline

seen = []

@pytest.mark.parametrize("twice", [1, 2])
def test_it(wakeline_capture, twice):
    wakeline.on("run.started", seen.append)
    wakeline.instrument("the-app")
    with wakeline.agent("a"), wakeline.tool("t"):
        pass
    assert [span.name for span in wakeline_capture.spans] == ["execute_tool t", "invoke_agent a"]
    assert wakeline_capture.kinds[-1] == "run.completed"
    assert (len(wakeline.list_runs()), len(seen)) == (1, twice)
    assert wakeline_capture.store.exists()
    assert "WAKELINE_ENDPOINT" not in os.environ
"""


def test_a_users_suite_gets_the_fixture_with_no_set_up(monkeypatch):
    monkeypatch.setenv("WAKELINE_ENDPOINT", "not even a URL")
    Path("test_theirs.py").write_text(USERS_TESTS)
    others = ["-p", "no:hypothesispytest", "-p", "no:inline_snapshot", "-p", "no:xdist"]
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", *others], capture_output=True)
    assert b"2 passed" in done.stdout, done.stdout.decode()
    assert not Path(".wakeline").exists()


POLICY_TESTS = """
import pytest, wakeline

wakeline.configure_tool("wire", approval=True)

def call(name):
    with wakeline.agent("a"), wakeline.tool(name):
        pass

def test_declares(wakeline_capture):
    wakeline.configure_tool("refund", approval=True)
    wakeline.configure_tool("wire", approval=False)

def test_finds_things_as_they_were(wakeline_capture):
    call("refund")
    with pytest.raises(wakeline.ApprovalRequired):
        call("wire")
"""


def test_the_fixture_puts_tool_policies_back():
    Path("test_theirs.py").write_text(POLICY_TESTS)
    others = ["-p", "no:hypothesispytest", "-p", "no:inline_snapshot", "-p", "no:xdist"]
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", *others], capture_output=True)
    assert b"2 passed" in done.stdout, done.stdout.decode()


def test_pytest_parses_none_of_what_wakeline_imports_later():
    from wakeline.pricing import list_prices  # which a thread imports

    assert type(list_prices.__loader__) is SourceFileLoader
