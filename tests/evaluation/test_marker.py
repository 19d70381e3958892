import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import wakeline

SUITE = """
import pytest, wakeline

pytestmark = pytest.mark.wakeline(version="unnamed")

@wakeline.agent
def solver():
    with wakeline.agent("helper"), wakeline.model("m") as call:
        call.usage(1000, 0)

@pytest.mark.wakeline(repeat=2)
@pytest.mark.parametrize("number", [1, 2])
def test_sums(number):
    solver()
    assert number == 1

@pytest.mark.wakeline("named")
@pytest.mark.asyncio
async def test_async():
    solver()

@pytest.mark.xfail
def test_known_to_fail():
    solver()
    assert False

def test_skipped():
    solver()
    pytest.skip()

def test_makes_no_run():
    pass
"""


@pytest.mark.parametrize("flags", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_a_marked_tests_result_is_the_outcome_of_its_runs(flags, monkeypatch):
    monkeypatch.setenv("WAKELINE_PRICES", '{"m": {"input": 100, "output": 0}}')
    Path("test_it.py").write_text(SUITE)
    command = [sys.executable, "-m", "pytest", "--strict-markers", "--wakeline-version=7", *flags]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    assert "5 cases: 4 of 7 trials passed (57%), cost $0.60" in said
    assert "pass^1 0.60, pass^2 0.50" in said
    assert "No run was made in 1 case, such as test_it.py::test_makes_no_run" in said
    found = Counter(
        (run.case, run.version, (outcome := wakeline.inspect(run.id).outcome) and outcome.passed)
        for run in wakeline.list_runs(agent="solver")
    )
    assert found == {
        ("test_it.py::test_sums[1]", "7", True): 2,
        ("test_it.py::test_sums[2]", "7", False): 2,
        ("named", "7", True): 1,
        ("test_it.py::test_known_to_fail", "7", False): 1,
        (None, None, None): 1,
    }
    assert not any(wakeline.inspect(run.id).outcome for run in wakeline.list_runs(agent="helper"))


UNUSUAL = """
import threading, unittest
import pytest, wakeline

pytestmark = pytest.mark.wakeline(version="v")

def solve(name):
    with wakeline.agent(name) as run:
        return run.id

@pytest.mark.parametrize("how", ["passes", "fails", "skips"])
def test_subtests(subtests, how):
    solve(how)
    with subtests.test():
        if how == "skips":
            pytest.skip()
        assert how == "passes"
    with subtests.test():
        pass

class TestUnit(unittest.TestCase):
    def test_subtests(self):
        solve("unit")
        with self.subTest():
            self.fail()

@pytest.fixture
def tidy():
    yield
    solve("teardown")

def test_thread(tidy):
    (thread := threading.Thread(target=solve, args=["thread"])).start()
    thread.join()

def test_own():
    wakeline.record_outcome(solve("judged"), False)
    solve("unjudged")
"""


def test_subtests_threads_and_a_tests_own_outcome():
    Path("test_it.py").write_text(UNUSUAL)
    said = subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, text=True).stdout
    assert "6 cases: 3 of 6 trials passed" in said
    runs = {run.agent: run for run in wakeline.list_runs()}
    outcomes = {name: wakeline.inspect(run.id).outcome for name, run in runs.items()}
    assert {name: outcome and outcome.passed for name, outcome in outcomes.items()} == {
        **dict.fromkeys(["passes", "skips", "thread", "unjudged"], True),
        **dict.fromkeys(["fails", "unit", "judged"], False),
        "teardown": None,
    }
    assert (runs["thread"].case, runs["thread"].version) == ("test_it.py::test_thread", "v")
    assert runs["teardown"].case is None


GATED = """
import os, pytest, wakeline

pytestmark = pytest.mark.wakeline
IS_NEW = "IS_NEW" in os.environ

def solve():
    with wakeline.agent("solver") as run, wakeline.agent("helper"):
        return run.id

@pytest.fixture
def judge():
    solve()
    if IS_NEW:
        pytest.skip()

@pytest.fixture
def checked():
    wakeline.instrument(store=os.environ["OWN_STORE"])
    yield
    wakeline.shutdown()
    assert not IS_NEW

@pytest.fixture(autouse=True)
def own_store():
    wakeline.instrument(store=os.environ["OWN_STORE"])

def test_skips():
    solve()
    if IS_NEW:
        pytest.skip()

def test_fixture_skips(judge):
    pass

def test_judged_then_skips():
    wakeline.record_outcome(solve(), True)
    pytest.skip()

def test_teardown(checked):
    solve()

def test_judged_before_teardown(checked):
    wakeline.record_outcome(solve(), True)
"""


def test_a_skip_is_a_missing_case_and_a_failed_teardown_a_failure(monkeypatch):
    Path("test_it.py").write_text(GATED)
    monkeypatch.setenv("OWN_STORE", store := os.environ.get("WAKELINE_STORE", "own.db"))
    command = [sys.executable, "-m", "pytest", "--wakeline-version"]
    subprocess.run([*command, "main"], capture_output=True, check=True)
    monkeypatch.setenv("IS_NEW", "1")
    said = subprocess.run([*command, "new"], capture_output=True, text=True).stdout
    assert "2 cases: 0 of 2 trials passed" in said
    wakeline.instrument(store=store)
    skipped = ["test_it.py::test_fixture_skips", "test_it.py::test_skips"]
    assert wakeline.compare("helper", "main", "new").missing == skipped
    found = wakeline.compare("solver", "main", "new", require_all=True)
    assert (found.verdict, found.cases, found.missing) == ("worse", 3, skipped)
    assert [each.case for each in found.regressions] == ["test_it.py::test_teardown"]


def test_a_marked_test_cannot_hide_its_runs_in_the_fixtures_store():
    test = "import pytest\n@pytest.mark.wakeline\ndef test_it(wakeline_capture): pass"
    Path("test_it.py").write_text(test)
    done = subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, text=True)
    assert (done.returncode, "`compare` would never see" in done.stdout) == (1, True)
