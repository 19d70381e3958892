import json
import os
import re
import subprocess
import sys

import pytest

import wakeline
from tests.support import internals
from tests.support.commands import cli, scripted_model

NASTY = "[red]x[/] :smile: \x1b]0;title\x07\nrow"
SPELLED = r"[red]x[/] :smile: \x1b]0;title\x07\nrow"
TERMINAL = {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": None}


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("WAKELINE_STORE", str(tmp_path / "runs.db"))
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    return tmp_path / "runs.db"


def process(*arguments, **options):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def test_an_empty_store_says_what_to_try_and_is_not_created(store):
    result = cli("runs")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "wakeline demo" in result.stderr
    assert json.loads(cli("runs", "--json").stdout) == []
    assert not store.exists()


@pytest.mark.parametrize(
    ("arguments", "code", "why"),
    [
        (["show", "nothing"], 1, "no run 'nothing'"),
        (["show"], 1, "no runs yet"),
        (["approve", "123"], 1, "no approval request"),
        (["outcome", "last", "pass"], 1, "no runs yet"),
        (["commit", "x", "done"], 1, "no run 'x'"),
        (["abort", "x"], 1, "no run 'x'"),
        (["runs", "--status", "done"], 2, "use one of running"),
        (["runs", "--since", "1/2/2026"], 2, "ambiguous"),
        (["runs", "--store", "mysql://db"], 2, "postgresql://"),
        (["run", "missing.py"], 2, "cannot open missing.py"),
    ],
)
def test_an_error_is_one_line_with_its_exit_code(arguments, code, why, store):
    result = cli(*arguments)
    assert (result.exit_code, result.stdout) == (code, "")
    [line] = result.stderr.splitlines()
    assert why in line
    assert not store.exists()


def test_the_store_option_works_before_and_after_the_command():
    wakeline.instrument(store="other.db")
    with wakeline.agent("elsewhere"):
        pass
    wakeline.shutdown()
    for arguments in (["--store", "other.db", "runs"], ["runs", "--store", "other.db"]):
        assert "elsewhere" in cli(*arguments).stdout
        internals.close_store()
    assert cli("runs").stdout == ""


def test_runs_lists_outermost_runs_and_calls_outside_any(client):
    wakeline.instrument()
    with wakeline.agent("outer") as run, wakeline.agent("inner"):
        pass
    client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hi"}])

    listed = cli("runs").stdout
    assert re.search(rf"^{run.id[:8]} +outer +completed", listed, re.M)
    assert "inner" not in listed
    assert "inner" in cli("runs", "--children").stdout
    assert [r["agent"] for r in json.loads(cli("runs", "--agent", "inner", "--json").stdout)] == [
        "inner"
    ]
    [trace_id] = re.findall(r"^(\w+) +model gpt-4o .*\$0\.0", listed, re.M)
    assert "outside any run" in cli("show", trace_id).stdout
    [trace] = json.loads(cli("runs", "--outside", "--json").stdout)
    assert trace["trace_ids"][0].startswith(trace_id)


def test_show_says_what_a_blocked_run_waits_for():
    wakeline.instrument()
    refund = wakeline.tool("refund", approval=True)(lambda amount: None)
    budget = wakeline.Budget(cost=0.5)
    with pytest.raises(wakeline.ApprovalRequired) as blocked, wakeline.agent("a", budget=budget):
        refund(900)

    shown, short = cli("show", "last").stdout, blocked.value.approval_id[:8]
    assert f'pending {short} refund {{"amount": 900}}' in shown
    assert f"wakeline approve {short}" in shown
    assert "cost $0.00 of $0.50" in shown
    data = json.loads(cli("show", "--json").stdout)
    assert (data["status"], data["pending_approvals"][0]["tool"]) == ("blocked", "refund")


@pytest.mark.parametrize("environment", [{}, TERMINAL | {"COLUMNS": "300"}])
@pytest.mark.parametrize("command", [["runs"], ["show"], ["show", "--content"]])
def test_names_and_content_stay_text(command, environment):
    wakeline.instrument(capture_content=True)
    with wakeline.agent(NASTY):
        wakeline.tool(NASTY)(lambda text: text)(NASTY)
        wakeline.escalate(NASTY)
    printed = re.sub(r"\x1b\[[\d;]+m", "", cli(*command, **environment).stdout)
    assert SPELLED in printed
    assert not re.search("[\x1b\x07]|^row", printed, re.M)


def test_a_narrow_terminal_is_fitted_and_a_pipe_gets_everything(client):
    wakeline.instrument()
    with wakeline.agent("an_agent_with_a_name_far_too_long_for_the_terminal") as run:
        client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hi"}])

    for command in ("runs", "show"):
        assert "\x1b[" in cli(command, **TERMINAL).stdout
        narrow = cli(command, **TERMINAL | {"COLUMNS": "50", "NO_COLOR": "1"}).stdout
        assert "\x1b" not in narrow
        assert max(map(len, narrow.split("\n\n")[0].splitlines())) <= 50
        assert run.id[:8] in narrow
    header, row = cli("runs", COLUMNS="50").stdout.splitlines()
    assert "Tokens" in header
    assert run.trace.agent in row


SCRIPT = """
import atexit, pickle, sys, beside
class Thing: pass
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Thing()))).__name__))
print(__name__, __file__, sys.argv, sys.path[0], input())
"""


@pytest.mark.parametrize("ending", ["", "sys.exit(3)", "1 / 0", "def"])
def test_a_script_runs_as_it_does_under_python(ending, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/beside.py").touch()
    (tmp_path / "app/main.py").write_text(SCRIPT + ending)
    arguments = ["app/main.py", "--trace", "--help", "--", "a b"]
    plain = process(*arguments, input="typed")
    traced = process("-m", "wakeline", "run", *arguments, input="typed")
    assert (traced.returncode, traced.stdout, traced.stderr) == (
        plain.returncode,
        plain.stdout,
        plain.stderr,
    )


def test_trace_prints_an_unchanged_script_s_calls_on_stderr(tmp_path):
    (tmp_path / "main.py").write_text(
        "import openai\n"
        "messages = [{'role': 'user', 'content': 'Hi'}]\n"
        "reply = openai.OpenAI().chat.completions.create(model='gpt-4o', messages=messages)\n"
        "print(reply.usage.total_tokens)\n"
        "raise SystemExit(4)\n"
    )
    with scripted_model() as url:
        environment = os.environ | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"}
        done = process("-m", "wakeline", "run", "--trace", "main.py", env=environment)
    assert done.returncode == 4
    assert f"{int(done.stdout)} tokens" in done.stderr
    assert "└─ model gpt-4o" in done.stderr
    assert "model gpt-4o" in cli("runs").stdout


def test_the_demo_tells_its_story_and_leaves_a_week_to_look_through(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    printed = cli("demo").stdout
    for part in ("scripted", "handoff support", "guardrail no_card", "retry", "budget exhausted"):
        assert part in printed
    assert re.search(r"approved .* by demo", printed)
    scenes = wakeline.list_runs(agent="router", limit=2)
    assert [run.status for run in scenes] == ["completed", "failed"]
    commands = re.findall(r"^  wakeline ((?!run |serve).+?)  ", printed, re.M)
    assert [cli(*command.split()).exit_code for command in commands] == [0, 0, 0]
    assert "wakeline serve" in printed

    assert len(wakeline.costs(by="day")) >= 7
    assert len(wakeline.costs(by="model")) >= 4
    assert not any(row.cost_is_partial for row in wakeline.costs(by="tenant"))
    assert len(wakeline.failures()) >= 3
    assert wakeline.compare("triage", "v1", "v2").verdict == "worse"
    assert [request.arguments["amount"] for request in wakeline.list_approvals()] == [480]
    [denied] = wakeline.list_approvals(status="denied")
    assert denied.arguments == {"order_id": "A-2077", "amount": 900}
    [limit] = wakeline.list_limits()
    assert limit.where == {"source": "demo"}  # so it stops nobody's own agents
    assert {"acme", "globex", "initech"} <= {used.key for used in limit.usage if used.cost}
    [edit] = wakeline.list_runs(agent="editor")
    [policy] = tmp_path.glob("*/returns.md")
    assert "30 days" in policy.read_text()
    wakeline.rollback(edit.id)
    assert "14 days" in policy.read_text()


def test_the_demo_uses_the_endpoint_that_it_is_given():
    with scripted_model() as url:
        result = cli("demo", "--base-url", url, "--model", "mine")
        assert "model mine" in result.stdout
        assert "scripted" not in result.stdout
    with scripted_model(busy=range(99)) as url:
        result = cli("demo", "--base-url", url)
    assert result.exit_code == 1
    assert "429" in result.stderr


def test_a_stream_that_is_not_utf8_gets_an_ascii_tree():
    wakeline.instrument()
    with wakeline.agent("日本"), wakeline.tool("lookup"):
        pass
    shown = cli("show", charset="ascii").stdout
    assert r"agent \u65e5\u672c" in shown
    assert "`- tool lookup" in shown
