"""`show` on long runs: folding, single steps and the dialogue."""

import json
import re
from contextlib import suppress

import openai
import pytest

import wakeline
from tests.support.commands import cli
from tests.support.providers import Server, chat_reply, failure

NASTY = "[red]x[/] \x1b]0;title\x07"
TERMINAL = {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "80"}


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("WAKELINE_STORE", str(tmp_path / "runs.db"))
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    wakeline.instrument(capture_content=True)


def call(name, argument="", result="ok"):
    def work(argument):
        if isinstance(result, Exception):
            raise result
        return result

    with suppress(OSError):
        wakeline.tool(name)(work)(argument)


def ask(messages, text="Fine", **reply):
    client = Server(chat_reply(text, **reply)).openai()
    answer = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
    return answer.choices[0].message.to_dict()


def user(text):
    return {"role": "user", "content": text}


def numbers(shown):
    """Of the steps that have a line, and of those that a line stands for."""
    own = [int(n) for n in re.findall(r"^ *(\d+) [│ …]*[├└]", shown, re.M)]
    folds = re.findall(r"steps (\d+)-(\d+)", shown)
    return own, [n for first, last in folds for n in range(int(first), int(last) + 1)]


def dialogue(ref="last"):
    said = json.loads(cli("show", ref, "--conversation", "--json").stdout)
    return [message["text"] for message in said]


@pytest.mark.parametrize("environment", [{}, TERMINAL])
def test_200_different_steps_with_content_each_keep_a_line(environment):
    with wakeline.agent("coder") as run:
        for n in range(200):
            call(f"tool{n}", f"file{n}", f"text{n}\n" * 300)
    shown = cli("show", "--content", **environment).stdout
    assert len(shown.splitlines()) < 300
    assert numbers(shown) == (list(range(1, 201)), [])
    assert "text150" in shown
    assert f"wakeline show {run.id[:8]} --step N" in shown
    assert cli("show", "--step", "151").stdout.count("text150") == 300
    assert cli("show", "--content", "--all").stdout.count("text150") == 300


def test_repeats_fold_around_a_failure_and_keep_their_cost():
    with wakeline.agent("coder"):
        for n in range(30):
            ask([user("Go")])
            call("read", n, OSError("disk") if n == 20 else "ok")
    shown = cli("show").stdout
    own, folded = numbers(shown)
    assert sorted(own + folded) == list(range(1, 61))
    assert len(own) < 12
    assert re.search(r"42 ├─ tool read .*failed: OSError", shown)
    assert "steps 3-38: 18 more times the 2 steps above  cost $0.00135" in shown
    assert numbers(cli("show", "--steps", "10-13").stdout) == ([10, 11, 12, 13], [])
    assert numbers(cli("show", "--all").stdout) == (list(range(1, 61)), [])
    assert len(json.loads(cli("show", "--json").stdout)["spans"]) == 61


def test_10_000_different_steps_show_their_ends_and_their_failure():
    with wakeline.agent("coder") as run:
        for n in range(1, 10_001):
            with suppress(OSError), wakeline.tool(f"tool{n}"):
                if n == 5000:
                    raise OSError("disk")
    shown = cli("show", "--content").stdout
    own, folded = numbers(shown)
    assert len(shown.splitlines()) < 300
    assert {1, 5000, 10_000} <= set(own)
    assert sorted(own + folded) == list(range(1, 10_001))
    assert len(run.trace._repr_html_()) < 100_000


def test_a_short_run_is_whole_and_needs_no_hint():
    with wakeline.agent("a"):
        call("read", "x", "one\ntwo")
    shown = cli("show", "--content").stdout
    assert "two" in shown
    assert "Shortened" not in shown


def test_many_escalations_are_counted():
    with wakeline.agent("a"):
        for n in range(300):
            wakeline.escalate(f"reason {n}")
    shown = cli("show").stdout
    assert len(shown.splitlines()) < 300
    assert "292 more, which --all lists" in shown


def test_a_step_has_all_that_the_model_saw():
    messages = [user("First")]
    with wakeline.agent("chat"):
        messages += [ask(messages, "One"), user("Second")]
        ask(messages, "Two")
    shown = cli("show", "--step", "2").stdout
    assert "user:  First\nassistant:  One\nuser:  Second\nassistant:  Two" in shown
    step = json.loads(cli("show", "--step", "2", "--json").stdout)
    assert (step["step"], step["usage"]["input"]) == (2, 10)
    assert json.loads(cli("show", "--steps", "2-9", "--json").stdout) == [step]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("--step 0", "has 1 step"),
        ("--step 2", "has 1 step"),
        ("--steps 2-3", "has 1 step"),
        ("--steps 3-2", "like 30-45"),
        ("--step 1 --conversation", "choose one"),
    ],
)
def test_a_wrong_step_is_refused(options, error):
    with wakeline.agent("a"):
        call("read")
    result = cli("show", *options.split())
    assert result.exit_code == 2
    assert error in result.stderr


@pytest.mark.parametrize("window", [100, 3, 1])
def test_a_conversation_has_each_message_once_whatever_history_is_sent(window):
    system, history = {"role": "system", "content": "Be brief"}, []
    turns = [("Hi", "Sure?"), ("yes", "Sure?"), ("yes", "Sure?"), ("yes", "Done")]
    for question, answer in turns:
        with wakeline.context(conversation_id="chat-1"), wakeline.agent("outer") as run:
            history.append(user(question))
            with wakeline.agent("inner"):
                history.append(ask([system, *history[-window:]], answer))
    with wakeline.context(conversation_id="chat-2"), wakeline.agent("outer"):
        ask([user("Other")])
    expected = ["Be brief", *(text for turn in turns for text in turn)]
    assert dialogue(run.id) == dialogue("chat-1") == expected


def test_tool_turns_appear_once_and_a_retry_adds_nothing():
    messages = [user("Go")]
    with wakeline.agent("a"):
        messages.append(ask(messages, tool_calls=[("read", {"n": 1}), ("read", {"n": 2})]))
        messages += (
            {"role": "tool", "tool_call_id": asked["id"], "content": "ok"}
            for asked in messages[-1]["tool_calls"]
        )
        with pytest.raises(openai.InternalServerError):
            Server(failure(500)).openai(max_retries=0).chat.completions.create(
                model="m", messages=messages
            )
        ask(messages, "Done")
    assert dialogue() == ["Go", 'read({"n": 1})\nread({"n": 2})', "ok", "ok", "Done"]


def test_a_run_without_messages_is_told_by_its_input_and_output():
    wakeline.agent("a")(lambda question: "Paris")("Capital?")
    question, answer = dialogue()
    assert ("Capital?" in question, answer) == (True, "Paris")


@pytest.mark.parametrize("environment", [{}, TERMINAL])
@pytest.mark.parametrize("options", ["--step 1", "--conversation", "--steps 1-2 --content"])
def test_content_stays_text(options, environment):
    with wakeline.agent("a"):
        ask([user(NASTY)], NASTY)
    shown = cli("show", *options.split(), **environment).stdout
    assert r"[red]x[/] \x1b]0;title\x07" in shown
    assert not re.search("[\x1b\x07]", shown)
