import json
from contextlib import suppress

import pytest

import wakeline
from tests.support.commands import cli

search = wakeline.tool("search")(lambda: "found")


def test_a_tool_is_denied_for_some_labels_and_nobody_is_asked():
    wakeline.instrument()
    refund = wakeline.tool("refund", approval=True)(lambda: "paid")
    for name in ("search", "refund"):
        wakeline.disable(tool=name, where={"tenant": "acme"}, reason="it leaks")
    assert search() == "found"
    with wakeline.context(labels={"tenant": "acme"}):
        with pytest.raises(wakeline.ApprovalDenied, match="it leaks") as outside:
            search()
        with wakeline.agent("support") as run, pytest.raises(wakeline.ApprovalDenied) as inside:
            refund()
    assert (outside.value.run_id, inside.value.run_id) == (None, run.id)
    assert inside.value.approval_id is None
    state = wakeline.inspect(run.id)
    assert (state.run.status, list(state.approvals)) == ("completed", [])


def test_an_approval_outlasts_a_switch():
    wakeline.instrument()
    support = wakeline.agent("support")(wakeline.tool("refund", approval=True)(lambda: "paid"))
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        support()
    wakeline.approve(stop.value.approval_id)
    wakeline.disable(tool="refund")
    with pytest.raises(wakeline.ApprovalDenied):
        wakeline.context(run_id=stop.value.run_id)(support)()
    wakeline.enable(tool="refund")
    assert wakeline.context(run_id=stop.value.run_id)(support)() == "paid"


def test_an_agent_is_paused_with_its_children_and_continued_once_enabled():
    wakeline.instrument()
    with wakeline.agent("router") as run, wakeline.agent("support"):
        wakeline.disable(agent="router", by="ops")
        with pytest.raises(wakeline.RunPaused, match="by ops") as stop:
            search()
    state = wakeline.inspect(run.id).run
    assert (stop.value.run_id, state.status, state.reason) == (run.id, "paused", "disabled")
    router = wakeline.agent("router")(search)
    with pytest.raises(wakeline.RunPaused) as new:
        router()
    assert new.value.run_id is None
    with pytest.raises(wakeline.InvalidTransition, match="wakeline enable"):
        wakeline.resume(run.id)
    wakeline.enable(agent="router")
    assert wakeline.context(run_id=run.id)(router)() == "found"


def test_enable_lifts_only_its_own_pause():
    wakeline.instrument()
    with wakeline.agent("support") as run:
        wakeline.disable(model="m")
        with suppress(wakeline.RunPaused), wakeline.model("m"):
            pytest.fail("it ran")
        wakeline.disable(agent="support")
        wakeline.enable(agent="support")
        with pytest.raises(wakeline.RunPaused, match="the model m"):
            search()
        wakeline.pause(run.id)
        wakeline.enable(model="m")
        with pytest.raises(wakeline.RunPaused, match="wakeline resume"):
            search()
        wakeline.resume(run.id)
        assert search() == "found"
    assert wakeline.inspect(run.id).run.status == "completed"


def test_a_model_is_known_under_a_prefix_and_by_its_snapshots():
    wakeline.disable(model="GPT-4o")
    ran = []
    for name in ("gpt-4o", "openai/gpt-4o", "gpt-4o-2024-08-06", "gpt-4o-mini"):
        with suppress(wakeline.RunPaused), wakeline.model(name):
            ran.append(name)
    assert ran == ["gpt-4o-mini"]


@pytest.mark.parametrize(
    ("disabled", "called", "covered"),
    [
        ("claude-sonnet-4-5", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", True),
        ("claude-sonnet-4-5", "bedrock/anthropic.claude-sonnet-4-5-20250929-v1:0:200k", True),
        ("claude-sonnet-4-5", "claude-sonnet-4-5@20250929", True),
        ("claude-3-5-sonnet", "claude-3-5-sonnet-v2@20241022", True),
        ("claude-3-5-haiku", "claude-3-5-haiku-latest", True),
        ("gpt-4", "gpt-4-0613", True),
        ("gemini-2.0-flash", "models/gemini-2.0-flash-001", True),
        ("gpt-4", "gpt-4o", False),
        ("gpt-4", "gpt-4.1", False),
        ("gpt-4o", "gpt-4o-mini-2024-07-18", False),
        ("gpt-4o", "chatgpt-4o-latest", False),
        ("gpt-4-0613", "gpt-4-0314", False),
        ("claude-sonnet-4", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", False),
    ],
)
def test_a_switch_covers_a_models_releases_and_no_other_model(disabled, called, covered):
    wakeline.disable(model=disabled)
    stopped = True
    with suppress(wakeline.RunPaused), wakeline.model(called):
        stopped = False
    assert stopped is covered


def test_the_agent_in_where_matches_in_any_case():
    wakeline.disable(tool="search", where={"agent": "Billing"})
    assert wakeline.agent("support")(search)() == "found"
    with pytest.raises(wakeline.ApprovalDenied):
        wakeline.agent("billing")(search)()


def test_a_process_that_never_called_instrument_obeys():
    wakeline.disable(tool="search")
    wakeline.shutdown()
    with pytest.raises(wakeline.ApprovalDenied):
        search()


def test_the_commands_keep_who_and_why():
    switch = ["--tool", "search", "--where", "tenant=acme"]
    for _ in range(2):
        assert cli("disable", *switch, "--by", "ops", "--reason", "it leaks").exit_code == 0
    assert "No stored run has the tool 'search'" in cli("disable", *switch).stderr
    assert cli("disable", "--tool", "a", "--agent", "b").exit_code == 2
    assert len(wakeline.list_disabled()) == 1
    wider = cli("enable", "--tool", "search")
    assert (wider.exit_code, "search for tenant=acme" in wider.output) == (1, True)
    assert cli("enable", *switch, "--by", "lead").exit_code == 0
    assert json.loads(cli("disabled", "--json").stdout) == []
    row = cli("disabled", "--history").stdout.splitlines()[1]
    assert all(part in row for part in ("tool search", "tenant=acme", "ops", "it leaks", "lead"))
