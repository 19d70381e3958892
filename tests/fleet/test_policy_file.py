import json
from datetime import timedelta
from pathlib import Path

import pytest

import wakeline
from tests.support.commands import cli
from tests.support.providers import GPT, HELLO, Server, chat_reply


def policy(text):
    Path("wakeline.toml").write_text(text, encoding="utf-8")
    return "wakeline.toml"


def check(text, *options):
    result = cli("policy", "check", policy(text), "--json", *options)
    return result.exit_code, json.loads(result.stdout)


@pytest.mark.parametrize(
    ("coded", "filed"),
    [
        (None, "true"),
        (True, "false"),
        (wakeline.Approval(when=lambda _: False), "true"),
        (wakeline.Approval(until_trust=0), "true"),
        (True, "{until_trust = 0}"),
    ],
)
def test_a_tool_asks_if_either_the_code_or_the_file_says_so(coded, filed):
    wakeline.instrument(policy=policy(f"[tools.refund]\napproval = {filed}"))
    with pytest.raises(wakeline.ApprovalRequired):
        wakeline.tool("refund", approval=coded)(lambda: None)()


def test_the_shorter_expiry_and_the_graver_risk_win(wakeline_capture):
    wakeline.instrument(policy=policy('[tools.t]\napproval.expires = "1h"\nrisk = "Critical"'))
    run = wakeline.agent("a")(wakeline.tool("t", approval=True, risk="trivial")(lambda: None))
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        run()
    request = wakeline.approve(stop.value.approval_id)
    assert request.expires_at - request.requested_at == timedelta(hours=1)
    wakeline.context(run_id=request.run_id)(run)()
    [imminent] = [e for e in wakeline_capture.events if e.kind == "change.imminent"]
    assert imminent.data["risk"] == "critical"


@pytest.mark.parametrize(("coded", "calls"), [(None, 2), (1, 1), (5, 2)])
def test_the_smaller_budget_wins(coded, calls):
    wakeline.instrument(policy=policy("[agents.support]\ntool_calls = 2"))
    done = []
    support = wakeline.agent("support", budget=coded and wakeline.Budget(tool_calls=coded))
    with pytest.raises(wakeline.BudgetExceeded), support:
        list(map(wakeline.tool("t")(done.append), range(9)))
    assert len(done) == calls


@pytest.mark.parametrize("stored", [1, 5])
def test_a_limit_in_both_places_counts_once_and_the_stricter_wins(stored):
    wakeline.instrument(policy=policy('[limits.few]\nper = "month"\ntool_calls = 3'))
    wakeline.set_limit("few", per="month", tool_calls=stored)
    with pytest.raises(wakeline.BudgetExceeded):
        list(map(wakeline.tool("t")(str), range(9)))
    found = [(limit.source, limit.usage[0].tool_calls) for limit in wakeline.list_limits()]
    assert found == [("store", min(stored, 3)), ("policy", min(stored, 3))]


def test_a_process_that_never_reached_the_store_knows_its_policys_limits_and_warns(caplog):
    Path("store.db").write_bytes(b"no database" * 100)
    wakeline.instrument(store="store.db", policy=policy('[limits.a]\nper = "day"\ntool_calls = 9'))
    with wakeline.model("m"), pytest.raises(wakeline.StoreError, match="'a' cannot be checked"):
        wakeline.tool("t")(str)()
    assert "cannot read the store's limits" in caplog.text
    with pytest.raises(wakeline.ConfigurationError, match="need a store"):
        wakeline.instrument(store=False)


def test_check_names_each_mistake_with_its_key():
    code, report = check("""
        [tool.a]
        [tools."b.c"]
        aproval = true
        risk = "huge"
        expected_errors = ["KeyError", "Nothing"]
        [tools.d]
        approval = {expires = "5", when = "x"}
        [agents.e]
        cost = "$5"
        strict = "false"
        [limits.f]
        cost = 1
        [limits.g]
        per = "week"
        timezone = "Mars"
    """)
    assert code == 1
    assert [mistake["key"] for mistake in report["mistakes"]] == [
        "tool",
        *(f'tools."b.c".{key}' for key in ("aproval", "risk", "expected_errors")),
        *("tools.d.approval.expires", "tools.d.approval.when", "agents.e.cost", "agents.e.strict"),
        *("limits.f", "limits.g.per", "limits.g.timezone"),
    ]


@pytest.mark.parametrize("data", [None, b"", b"[tools", b"\xff\xfe[\0", b"[tools.a]\naproval=true"])
def test_a_broken_file_stops_start_up(data):
    if data is not None:
        Path("p.toml").write_bytes(data)
    with pytest.raises(wakeline.ConfigurationError, match=r"p\.toml cannot be used"):
        wakeline.instrument(policy="p.toml")


def test_check_says_which_stored_runs_would_have_stopped_or_asked():
    wakeline.instrument(prices={"m": {"input": 1, "output": 1}})
    ids = []
    for tenant, tool, dollars in (
        ("a", "look", 1),
        ("b", "refund", 1),
        ("c", "look", 3),
        ("a", "look", 2),
    ):
        with wakeline.context(labels={"tenant": tenant}), wakeline.agent("support") as run:
            for _ in range(dollars):
                with wakeline.model("m") as call:
                    call.usage(input=10**6, output=0)
            wakeline.tool(tool)(str)()
        ids.append(run.id)
    text = """
        tools.refund.approval = true
        agents.support.model_calls = 2
        limits.all = {per = "month", cost = 2, each = "tenant"}
    """
    code, report = check(text, "--since", "1h")
    assert (code, [(run["run_id"], run["effect"], run["key"]) for run in report["runs"]]) == (
        0,
        [
            (ids[1], "ask", "tools.refund.approval"),
            (ids[2], "stop", "agents.support.model_calls"),
            (ids[3], "stop", "limits.all.cost"),
        ],
    )
    assert check(text, "--since", "now")[1]["runs"] == []


def test_the_gates_hold_after_shutdown_until_another_policy_is_given():
    wakeline.instrument(policy=policy("[tools.send]\napproval = true\n[agents.a]\nmodel_calls = 0"))
    send, client = wakeline.tool("send")(lambda: "sent"), Server(chat_reply()).openai()
    for step in (wakeline.shutdown, wakeline.instrument):
        step()
        with pytest.raises(wakeline.ApprovalRequired):
            send()
        with pytest.raises(wakeline.BudgetExceeded), wakeline.agent("a"):
            client.chat.completions.create(model=GPT, messages=HELLO)
    wakeline.instrument(policy=policy("[tools]"))
    assert send() == "sent"


def test_a_limit_holds_after_shutdown_and_the_command_points_to_it():
    wakeline.instrument(policy=policy('[limits.daily]\nper = "day"\ntool_calls = 1'))
    (look := wakeline.tool("look")(lambda: None))()
    wakeline.shutdown()
    with pytest.raises(wakeline.BudgetExceeded):
        look()
    assert "--policy FILE" in cli("limits").output


def test_names_match_in_any_case():
    text = "[tools.Wire]\napproval = true\n[agents.Billing]\ntool_calls = 0\n"
    wakeline.instrument(policy=policy(text))
    with pytest.raises(wakeline.ApprovalRequired):
        wakeline.tool("wIRE")(lambda: None)()
    with pytest.raises(wakeline.BudgetExceeded), wakeline.agent("bILLING"):
        wakeline.tool("look")(lambda: None)()
    with pytest.raises(wakeline.ConfigurationError, match="given twice"):
        wakeline.instrument(policy=policy(text + "[tools.wire]"))


@pytest.mark.parametrize("seen", [True, False])
def test_a_tool_that_missed_its_gate_or_matches_nothing_is_warned_of(seen, caplog):
    text = "[tools.wire]\napproval = true\n[tools.refnud]\napproval = true"
    wakeline.instrument(policy=policy(text), approver=lambda _: True)
    call = {"id": "c1", "type": "function", "function": {"name": "Wire", "arguments": "{}"}}
    with wakeline.agent("a"):
        if seen:
            wakeline.tool("Wire")(lambda: None)()
        Server(chat_reply()).openai().chat.completions.create(
            model=GPT,
            tools=[{"type": "function", "function": {"name": n}} for n in ("Wire", "refund")],
            messages=[
                {"role": "assistant", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "c1", "content": "paid"},
            ],
        )
    assert ("no gate saw the call" in caplog.text) is not seen
    assert "The policy's 'refnud' has matched no tool" in caplog.text
    assert "The policy's 'wire'" not in caplog.text
