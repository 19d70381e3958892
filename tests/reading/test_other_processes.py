"""Traces to which another process has added: a tool server, or an attempt that crashed."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from opentelemetry import propagate

import wakeline
from tests.support.commands import cli

SERVER = """
from opentelemetry import context, propagate, trace
context.attach(propagate.extract({"traceparent": sys.argv[1]}))
with wakeline.tool("lookup"), wakeline.retrieval("orders"):
    if sys.argv[2] == "True":
        with wakeline.model("gpt-4o", provider="openai") as call:
            call.usage(input=1000, output=0)
"""
CRASH = """
with wakeline.context(run_id=sys.argv[1]), wakeline.agent("support"):
    if sys.argv[2] == "True":
        time.sleep(0.2)
        with wakeline.tool("look"):
            pass
        wakeline.flush()
    os._exit(1)
"""


@pytest.fixture(autouse=True)
def store(monkeypatch, tmp_path):
    monkeypatch.setenv("WAKELINE_STORE", str(tmp_path / "shared.db"))
    wakeline.instrument()


def elsewhere(code, *args):
    code = f"import os, sys, time, wakeline\nwakeline.instrument()\n{code}"
    subprocess.run([sys.executable, "-c", code, *map(str, args)], check=False)


@pytest.mark.parametrize("server_pays", [False, True])
def test_a_tool_servers_calls_and_each_dollar_are_listed_once(server_pays):
    with wakeline.agent("support") as run:
        with wakeline.model("gpt-4o", provider="openai") as call:
            call.usage(input=2000, output=0)
        with wakeline.tool("lookup"):
            propagate.inject(headers := {})
            elsewhere(SERVER, headers["traceparent"], server_pays)
    assert "orders" in [span.name for span in run.trace.spans]
    outside = json.loads(cli("runs", "--outside", "--json").stdout)
    listed = [(trace["cost"], [span["kind"] for span in trace["spans"]]) for trace in outside]
    assert listed == [(pytest.approx(run.trace.cost / 2), ["model"])] * server_pays


@pytest.mark.parametrize("works", [False, True])
def test_a_crashed_attempt_starts_when_it_was_continued(works):
    with pytest.raises(wakeline.ApprovalRequired) as stop, wakeline.agent("support"):
        wakeline.tool("refund", approval=True)(lambda: None)()
    wakeline.approve(stop.value.approval_id)
    continued = datetime.now(UTC)
    elsewhere(CRASH, stop.value.run_id, works)
    _, second = [s for s in wakeline.get_trace(stop.value.run_id).spans if s.kind == "agent"]
    assert continued <= second.started_at <= second.ended_at
    assert second.seconds >= 0.2 * works
