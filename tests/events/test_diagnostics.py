import json
import logging
from contextlib import suppress

import pytest

import wakeline
from tests.events.agents import SECRET, SUPPORT_KINDS, desk, lookup, support, think
from tests.support import internals

WRITES = {
    "actions": {"execution.ended"},
    "workflows": {
        "run.started",
        "phase.started",
        "phase.ended",
        "commit.attempted",
        "commit.auto",
        "commit.done",
        "run.completed",
    },
    "governance": {
        "gate.checked",
        "guardrail.triggered",
        "guardrail.checked",
        "budget.exceeded",
        "run.scored",
    },
    "supervision": {"escalation.raised", "run.signalled", "run.paused", "run.aborted"},
    "memory": {"checkpoint.saved", "store.batch"},
    "comms": {"handoff.started", "handoff.completed"},
    "tools": {"tool.called"},
    "engine": {"step.started", "step.ended", "action.started", "action.ended"},
}


def a_bit_of_everything():
    desk()
    with suppress(wakeline.RunStopped), wakeline.agent("a", budget=wakeline.Budget(tool_calls=0)):
        wakeline.checkpoint({"note": SECRET})
        lookup(SECRET)
    for stop in (wakeline.pause, wakeline.abort):
        with suppress(wakeline.RunStopped), wakeline.agent("stopped") as run:
            stop(run.id)
            lookup(SECRET)
    wakeline.flush()
    wakeline.flush()  # what the first one's writing logged


@pytest.mark.parametrize("module", WRITES)
def test_each_module_is_switched_on_alone(wakeline_capture, module):
    entries = []
    log = wakeline.Log(level="error", drain=entries.append)
    wakeline_capture.instrument(log=log, diagnostics=[module.upper()])
    a_bit_of_everything()
    written = [entry for entry in entries if entry["logger"] != "wakeline.events"]
    assert {entry["logger"] for entry in written} == {f"wakeline.diagnostics.{module}"}
    assert {entry["message"] for entry in written} - {"cache.evicted"} == WRITES[module]
    assert any("seconds" in entry["data"] for entry in written)
    assert SECRET not in json.dumps(entries)


def test_there_is_no_other_module():
    with pytest.raises(wakeline.ConfigurationError, match=f"any of {', '.join(WRITES)}, or all"):
        wakeline.instrument(diagnostics="other")


def test_the_gate_says_what_it_decided(wakeline_capture, caplog):
    wakeline_capture.instrument(diagnostics="governance")
    with suppress(wakeline.RunStopped), wakeline.agent("a", budget=wakeline.Budget(model_calls=1)):
        think()
        think()
    gates = [record.wakeline for record in caplog.records if record.msg == "gate.checked"]
    assert [(gate["decision"], gate.get("stop"), gate["model_calls"]) for gate in gates] == [
        ("admitted", None, 1),
        ("refused", "BudgetExceeded", 1),
    ]


def test_a_module_that_is_off_touches_no_logger_and_builds_nothing(monkeypatch):
    touched, is_enabled_for = [], logging.Logger.isEnabledFor

    def record(logger, level):  # every logging call starts with this
        if logger.name.startswith("wakeline"):
            touched.append("isEnabledFor")
        return is_enabled_for(logger, level)

    monkeypatch.setattr(logging.Logger, "isEnabledFor", record)
    internals.spy(monkeypatch, "write a diagnostic", lambda *_, **__: touched.append("write"))
    internals.spy_on_event_data(monkeypatch, touched.append)
    wakeline.instrument()
    a_bit_of_everything()
    assert touched == []

    wakeline.instrument(diagnostics=["comms"])
    a_bit_of_everything()
    assert set(touched) == {"isEnabledFor", "write", "whose"}


def test_engine_turns_on_the_step_action_and_commit_events(wakeline_capture):
    @wakeline.workflow
    def flow():
        with wakeline.phase("work"):
            think()
            lookup("x")

    flow()
    assert wakeline_capture.kinds == SUPPORT_KINDS
    wakeline_capture.events.clear()
    wakeline_capture.instrument(diagnostics=["engine"])
    flow()
    assert [(event.kind, event.data.get("name")) for event in wakeline_capture.events] == [
        ("run.started", None),
        ("step.started", "work"),
        ("step.started", "gpt-4o-mini"),
        ("model.completed", None),
        ("step.ended", "gpt-4o-mini"),
        ("action.started", "lookup"),
        ("tool.started", None),
        ("tool.completed", None),
        ("action.ended", "lookup"),
        ("step.ended", "work"),
        ("commit.attempted", None),
        ("commit.auto", None),
        ("commit.done", None),
        ("run.completed", None),
    ]


def test_with_no_log_anywhere_they_go_to_the_console(monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    monkeypatch.setenv("WAKELINE_DIAGNOSTICS", "tools, comms")
    wakeline.instrument()
    support()
    wakeline.flush()
    [line] = capsys.readouterr().err.splitlines()
    assert "tool.called" in line
    assert line.endswith("[tools]")


def test_an_unknown_module_lists_the_valid_ones():
    with pytest.raises(ValueError, match=f"'tool' is not .* {', '.join(WRITES)}"):
        wakeline.instrument(diagnostics=["engine", "tool"])
