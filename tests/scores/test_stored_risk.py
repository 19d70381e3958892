"""A stored run shows the same risk whichever release reads it."""

import io
import json
import os
import subprocess
import sys
import tarfile

import pytest

import wakeline
from tests.scores.agents import crash, risk, run, search, swallow
from tests.store.sample import RELEASES, load
from tests.store.support import ROOT
from wakeline.scoring import final_risk, risk_findings

# Adds runs with every kind of finding to the sample, and prints what the release shows.
RECORD = """
import json, os, wakeline
from tests.scores.agents import crash, run, search, searches, swallow, think
assert wakeline.__file__.startswith(os.getcwd())
wakeline.instrument()
for passed in (True, None, False):
    run(lambda: searches(3), case="c", passed=passed)
run(think, case="c")
run(lambda: searches(3), case="c")
run(lambda: [searches(30), search(1), swallow(OSError)], case="c")
run(wakeline.guardrail("pii")(lambda: False))
with wakeline.context(run_id="unfinished"):
    run(lambda: [search(), search(), search(), crash()], "b")
print(json.dumps({each.id: each.risk.model_dump(mode="json") for each in wakeline.list_runs()}))
"""


def shown():
    return {each.id: each.risk.model_dump(mode="json") for each in wakeline.list_runs()}


def test_runs_of_the_first_release_read_as_it_shows_them_and_continue(tmp_path):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASES[1], "src", "tests"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(release := tmp_path / "release", filter="data")
    load(1, sample := tmp_path / "sample.db").close()
    env = os.environ | {"PYTHONPATH": str(release / "src"), "WAKELINE_STORE": str(sample)}
    printed = subprocess.check_output([sys.executable, "-c", RECORD], env=env, cwd=release)
    wakeline.shutdown()
    wakeline.instrument(store=sample)
    assert shown() == json.loads(printed)
    assert {"done", "paused", "unfinished"} < shown().keys()
    assert b"never called search" in printed

    with wakeline.context(run_id="unfinished"):
        run(lambda: [search(), search()], "b")
    assert wakeline.inspect("unfinished").run.status == "completed"
    assert risk("unfinished").reasons[0].startswith("3 tool calls repeated")


@pytest.mark.parametrize("end", [search, crash])
def test_a_change_of_weights_alters_no_stored_run(monkeypatch, end):
    def work():
        swallow(OSError), end()

    first = run(work)
    before = risk(first)
    assert before.reasons
    monkeypatch.setitem(final_risk.WEIGHTS, "base", 0.0)
    monkeypatch.setattr(risk_findings, "BASE", 0.0)
    monkeypatch.setattr(risk_findings, "WORTH_SAYING", 10)
    assert risk(first) == before
    assert risk(run(work, "b")).score > before.score
