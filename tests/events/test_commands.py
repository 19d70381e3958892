import json
import os
import queue
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import wakeline
from tests.events.agents import SUPPORT_KINDS, desk, kinds, lookup, support, think
from tests.support import internals
from tests.support.commands import cli
from wakeline.events.follow import Follower
from wakeline.schema.events import ENGINE_KINDS

WAKELINE = [sys.executable, "-m", "wakeline"]
SCRIPT = """
import sys, wakeline
wakeline.instrument("its-own-call")
with wakeline.agent("support"):
    with wakeline.model("gpt-4o-mini", provider="openai") as call:
        call.usage(input=10, output=5)
    with wakeline.tool("lookup"):
        print("the script's own", flush=True)
        sys.stdin.read()
sys.exit(7)
"""


def run_script(*options):
    Path("agent.py").write_text(SCRIPT)
    done = subprocess.run(
        [*WAKELINE, "run", *options, "agent.py"], input="", capture_output=True, text=True
    )
    assert (done.stdout, done.returncode) == ("the script's own\n", 7)
    return done.stderr.splitlines()


def test_run_logs_to_the_console_by_default():
    lines = run_script()
    assert [line.split()[2:4] for line in lines] == [
        ["support", kind] for kind in SUPPORT_KINDS if kind != "tool.started"
    ]


def test_events_jsonl_takes_the_place_of_the_console_log(monkeypatch):
    monkeypatch.setenv("WAKELINE_LOG", "dev")
    events = [wakeline.Event.model_validate_json(line) for line in run_script("--events-jsonl")]
    assert kinds(events) == SUPPORT_KINDS
    assert wakeline.measure(events).total_tokens == 15


@contextmanager
def process(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(arguments, text=True, **pipes) as started:
        try:
            yield started
        finally:
            started.kill()


@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
def test_tail_and_show_see_another_process_while_it_works():
    Path("agent.py").write_text(SCRIPT)
    lines = queue.SimpleQueue()

    def next_events(count):
        return [json.loads(lines.get(timeout=30)) for _ in range(count)]

    with process(*WAKELINE, "tail", "--json") as tail:
        assert "Following" in tail.stderr.readline()  # before there is any store
        threading.Thread(target=lambda: [*map(lines.put, tail.stdout)], daemon=True).start()
        with process(sys.executable, "agent.py") as agent:
            started, called = next_events(2)
            assert (started["kind"], called["kind"]) == ("run.started", "model.completed")
            shown = cli("show", started["run_id"]).stdout
            assert "running" in shown
            assert "gpt-4o-mini" in shown
            agent.kill()
        [ended] = next_events(1)
        assert (ended["kind"], ended["data"]["reason"]) == ("run.failed", "crashed")
        tail.send_signal(signal.SIGINT)
        assert tail.wait(30) == 0


def test_tail_of_one_run_gives_the_events_that_its_process_had(wakeline_capture):
    desk()
    live = [event for event in wakeline_capture.events if event.kind != "tool.started"]
    support("another run")
    result = cli("tail", "--json", live[0].run_id[:8])
    stored = [wakeline.Event.model_validate_json(line) for line in result.stdout.splitlines()]
    stored = [event for event in stored if event.kind not in ENGINE_KINDS]
    assert kinds(stored) == kinds(live)
    for one, other in zip(stored, live, strict=True):
        assert (one.run_id, one.agent, one.span_id) == (other.run_id, other.agent, other.span_id)
        unclocked = {"seconds": 0} if one.kind == "run.started" else {}
        assert one.data == pytest.approx(other.data | unclocked)


def test_tail_prints_names_as_text_and_filters_by_agent(wakeline_capture):
    with wakeline.agent("outer"), wakeline.tool("[red]\x1b[2J"):
        support()
    lines = cli("tail", "last", "--agent", "outer").stdout.splitlines()
    assert [line.split()[3] for line in lines] == ["run.started", "tool.completed", "run.completed"]
    assert r"[red]\x1b[2J" in lines[1]
    assert cli("tail", "no-such-run").exit_code == 1


def test_following_skips_the_past_and_tells_each_change_once(wakeline_capture):
    support("before")
    follower = Follower(internals.store())

    def news():
        return [kind for kind in kinds(follower.poll()) if kind.startswith(("run", "tool"))]

    @wakeline.agent
    def clerk():
        think()
        wakeline.tool("refund", approval=True)(lookup.__wrapped__)("x")

    assert news() == []
    with pytest.raises(wakeline.ApprovalRequired) as asked:
        clerk()
    assert news() == ["run.started", "run.blocked"]
    with suppress(wakeline.ApprovalRequired), wakeline.context(run_id=asked.value.run_id):
        clerk()
    assert news() == ["run.resumed", "run.blocked"]
    wakeline.abort(asked.value.run_id)
    assert news() == ["run.aborted"]
    assert news() == []
    history = kinds(Follower(internals.store(), asked.value.run_id).poll())
    assert [kind for kind in history if kind.startswith("run")] == [
        "run.started",
        "run.blocked",
        "run.resumed",
        "run.aborted",
    ]


def test_following_tells_of_a_request_while_its_run_waits_and_only_then(wakeline_capture):
    follower = Follower(internals.store())
    refund = wakeline.tool("refund", approval=wakeline.Approval(wait=60))(lambda: "done")
    handle = wakeline.stream(wakeline.agent("clerk")(refund))
    asked = next(event for event in handle.events if event.kind == "approval.requested")

    seen = follower.poll() + follower.poll()
    assert kinds(seen) == ["run.started", "approval.requested", "run.blocked"]
    assert (seen[1].run_id, seen[1].data) == (asked.run_id, asked.data)

    wakeline.approve(asked.data["approval_id"])
    assert handle.result() == "done"
    assert kinds(follower.poll()) == ["approval.decided", "tool.completed", "run.completed"]
