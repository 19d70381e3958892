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
        ("test_it.py::test_skipped", "7", None): 1,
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
