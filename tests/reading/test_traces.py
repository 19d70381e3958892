import json
import re
import subprocess
import sys
from contextlib import ExitStack
from datetime import timedelta

import pytest
from inline_snapshot import snapshot
from opentelemetry.trace import get_tracer

import wakeline


@pytest.fixture(autouse=True)
def store(tmp_path):
    path = tmp_path / "runs.db"
    wakeline.instrument(store=path)
    return path


def ask(client, model="gpt-4o-mini", **options):
    messages = [{"role": "user", "content": "Hi"}]
    return client.chat.completions.create(model=model, messages=messages, **options)


def steady(text):
    """Without the ids, times and padding that differ from run to run."""
    text = re.sub(r"(run|trace) [0-9a-f]{8,}", r"\1 ID", text)
    text = re.sub(r"\d{4}-\d\d-\d\d [\d:]{8}", "DATE", text)
    return re.sub(r" *(\+?)[\d.]+m?s\b", r" \1T", text)


def outline(trace):
    return [(span.depth, span.name, span.status) for span in trace.spans]


@wakeline.tool
def lookup(order_id: str) -> str:
    return f"order {order_id}"


def test_the_tree_has_a_timed_line_for_everything(client):
    with wakeline.agent("router") as run:
        ask(client)
        with wakeline.handoff("support", reason="billing"), wakeline.agent("support"):
            with wakeline.guardrail("polite"):
                pass
            with wakeline.guardrail("on_topic") as check:
                check.trigger("weather")
            ask(client)
            with pytest.raises(KeyError), wakeline.tool("stock"):
                raise KeyError("private")
            lookup("1")
            wakeline.checkpoint({"step": 1}, name="looked")
            wakeline.escalate("out of stock")

    assert steady(wakeline.get_trace(run.id).pretty()) == snapshot("""\
agent router  run ID  completed
 T  54 tokens: 20 in, 34 out  cost $0.0000234
├─ model gpt-4o-mini T  10 in, 17 out  $0.0000117
└─ handoff support T  billing
   └─ agent support T  completed  run ID
      ├─ guardrail polite T  passed
      ├─ guardrail on_topic T  triggered: weather
      ├─ model gpt-4o-mini T  10 in, 17 out  $0.0000117
      │  └─ retry +T  attempt 2, after 429
      ├─ tool stock T  failed: KeyError
      ├─ tool lookup T
      ├─ checkpoint +T  looked, 10 bytes
      └─ escalated +T  out of stock\
""")


def test_json_has_the_same_and_the_output_when_content_is_on(client):
    @wakeline.agent
    def greeter():
        return {"said": ask(client).choices[0].message.content[:6]}

    greeter()
    assert json.loads(wakeline.get_trace("last").to_json())["output"] is None

    wakeline.instrument(capture_content=True)
    greeter()
    trace = wakeline.get_trace("last")
    data = json.loads(trace.to_json())
    assert (data["agent"], data["status"], data["output"]) == (
        "greeter",
        "completed",
        {"said": "Hello!"},
    )
    assert [span["kind"] for span in data["spans"]] == ["agent", "model"]
    model = data["spans"][1]
    assert (data["usage"], data["cost"]) == (model["usage"], model["cost"])
    assert data["usage"]["total"] == data["usage"]["input"] + data["usage"]["output"] > 0
    assert [event["kind"] for event in model["events"]] == ["model.retry"]
    assert "user:  Hi" in trace.pretty(content=True)
    assert "user:" not in trace.pretty()


def test_unknown_usage_and_prices_are_named_and_never_zero(client):
    with wakeline.agent("blind") as blind:
        list(ask(client, stream=True))
    assert (blind.trace.usage.total, blind.trace.cost) == (None, None)
    assert "tokens unknown  cost unknown" in blind.trace.pretty()
    assert "stream_usage" in blind.trace.pretty()

    with wakeline.agent("mixed") as mixed:
        ask(client)
        ask(client, model="our-own")
    assert mixed.trace.cost_is_partial
    assert re.search(r"cost \$[\d.]+\+", mixed.trace.pretty())
    assert "No price is known for our-own" in mixed.trace.pretty()


def test_a_run_that_is_still_going_shows_the_calls_that_have_ended():
    with wakeline.agent("outer") as run, wakeline.phase("open"), wakeline.agent("inner"):
        lookup("1")
        trace = wakeline.get_trace(run.id)
    assert trace.status == "running"
    assert trace.run.ended_at is None
    assert outline(trace) == [
        (0, "outer", "running"),
        (1, "inner", "running"),
        (2, "lookup", "completed"),
    ]


def test_a_crashed_run_keeps_its_calls_and_can_be_continued(store):
    code = f"""
import os, wakeline
wakeline.instrument(store={str(store)!r})
with wakeline.context(run_id="job"), wakeline.agent("worker"), wakeline.phase("open"):
    with wakeline.tool("first"):
        pass
    wakeline.flush()
    os._exit(0)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    crashed = [(0, "worker", "failed"), (1, "first", "completed")]
    assert outline(wakeline.get_trace("job")) == crashed
    assert "failed: crashed" in wakeline.get_trace("job").pretty()

    with wakeline.context(run_id="job"), wakeline.agent("worker"):
        lookup("1")
        during = outline(wakeline.get_trace("job"))
    assert during == [*crashed, (0, "worker", "running"), (1, "lookup", "completed")]
    assert steady(wakeline.get_trace("job").pretty()) == snapshot("""\
agent worker  run job  completed
 T  0 tokens: 0 in, 0 out  cost $0.00
├─ attempt 1              failed: crashed  DATE
│  └─ tool first T
└─ attempt 2 T  completed  DATE
   └─ tool lookup T\
""")


def test_a_continued_run_shows_each_attempt_and_what_was_replayed():
    @wakeline.tool(approval=True)
    def refund(amount: int) -> str:
        return "done"

    @wakeline.agent
    def support():
        refund(1)
        refund(2)

    for amount in (1, 2):
        with pytest.raises(wakeline.ApprovalRequired), wakeline.context(run_id="job"):
            support()
        [pending] = wakeline.inspect("job").pending_approvals
        assert pending.arguments == {"amount": amount}
        wakeline.approve(pending.id, by="ann")
    finished = []
    unsubscribe = wakeline.on_finish(finished.append)
    with wakeline.context(run_id="job"):
        support()
    unsubscribe()
    assert finished[0].pretty().endswith("The totals include 2 earlier attempts, not drawn here.")

    trace, state = wakeline.get_trace("job"), wakeline.inspect("job")
    assert len(trace.trace_ids) == trace.run.attempts == 3
    assert [call.replayed for call in state.executions[-2:]] == [True, False]
    assert [asked.status for asked in state.approvals] == ["approved"] * 2
    assert state.pending_approvals == []
    assert steady(trace.pretty()) == snapshot("""\
agent support  run job  completed
 T  0 tokens: 0 in, 0 out  cost $0.00
├─ attempt 1 T  blocked: approval_required  DATE
│  └─ approval asked +T  refund, this tool always needs approval
├─ attempt 2 T  blocked: approval_required  DATE
│  ├─ approved +T  refund, by ann
│  ├─ tool refund T
│  └─ approval asked +T  refund, this tool always needs approval
└─ attempt 3 T  completed  DATE
   ├─ tool refund T  replayed, not run again
   ├─ approved +T  refund, by ann
   └─ tool refund T\
""")


def test_inspect_ties_each_entry_to_its_run(client):
    with wakeline.workflow("sync", budget=wakeline.Budget(cost=1)) as outer:
        reply = ask(client)
        wakeline.checkpoint({"page": 2})
        with wakeline.agent("helper") as inner, wakeline.agent("deeper") as deepest:
            lookup("1")
            wakeline.escalate("odd")
            wakeline.record_change("api", "crm")

    wakeline.record_outcome(outer.id, False, note="stale")
    state = wakeline.inspect(outer.id[:8].upper())
    assert (state.outcome.passed, state.outcome.note) == (False, "stale")
    assert (state.run.id, state.run.budget) == (outer.id, wakeline.Budget(cost=1))
    assert state.run.usage.input == reply.usage.prompt_tokens
    assert [child.id for child in state.children] == [inner.id]
    assert [(e.kind, e.run_id) for e in state.executions] == [
        ("model", outer.id),
        ("tool", deepest.id),
    ]
    assert state.latest_checkpoint.state == {"page": 2}
    assert [(e.reason, e.run_id) for e in state.escalations] == [("odd", deepest.id)]
    assert [(c.target, c.run_id) for c in state.changes] == [("crm", deepest.id)]
    assert [commit.run_id for commit in state.commits] == [outer.id]
    assert [e.name for e in wakeline.inspect(inner.id).executions] == ["lookup"]


def test_calls_outside_any_run_are_read_by_their_trace(client):
    with wakeline.phase("setup"):
        reply = ask(client)
    trace = wakeline.get_trace("last")
    assert (trace.run, trace.usage.total) == (None, reply.usage.total_tokens)
    assert wakeline.get_trace(trace.trace_ids[0][:8]) == trace
    assert steady(trace.pretty()) == snapshot("""\
trace ID  outside any run  DATE
 T  27 tokens: 10 in, 17 out  cost $0.0000117
└─ phase setup T
   └─ model gpt-4o-mini T  10 in, 17 out  $0.0000117\
""")


def test_a_trace_id_finds_its_run():
    with wakeline.agent("a") as run:
        pass
    assert wakeline.get_trace(run.trace.trace_ids[0]).run_id == run.id


def test_the_trace_from_memory_is_the_stored_one(client):
    finished = []
    unsubscribe = wakeline.on_finish(finished.append)
    with wakeline.agent("outer") as run, wakeline.agent("inner"):
        ask(client)
    unsubscribe()
    assert [trace.pretty() for trace in finished] == [wakeline.get_trace(run.id).pretty()]


def test_list_runs_filters():
    with wakeline.agent("a"), pytest.raises(ValueError), wakeline.agent("b"):
        raise ValueError
    with wakeline.workflow("c"):
        pass

    def agents(**filters):
        return "".join(run.agent for run in wakeline.list_runs(**filters))

    assert agents() == agents(since="1h") == agents(since=timedelta(hours=1)) == "cba"
    assert agents(agent="c") == agents(limit=1) == "c"
    assert agents(status="Failed") == "b"
    assert agents(children=False) == "ca"
    assert agents(since="2999-01-01") == agents(limit=0) == ""


@pytest.mark.parametrize(
    ("filters", "why"),
    [({"status": "done"}, "pending_commit"), ({"limit": -1}, "limit"), ({"since": "x"}, "since")],
)
def test_a_wrong_filter_says_why(filters, why):
    with pytest.raises(wakeline.ConfigurationError, match=why):
        wakeline.list_runs(**filters)


@pytest.mark.parametrize("read", [wakeline.get_trace, wakeline.inspect])
@pytest.mark.parametrize("run_id", ["nothing", "", "last", "%"])
def test_an_unknown_id_raises(read, run_id):
    with pytest.raises(wakeline.RunNotFound):
        read(run_id)


def test_deep_nesting_needs_no_recursion():
    with wakeline.agent("a") as run, ExitStack() as stack:
        for _ in range(1100):
            stack.enter_context(wakeline.phase("p"))
    assert len(run.trace.pretty().splitlines()) == 2 + 1100
    assert json.loads(run.trace.to_json())["spans"][-1]["depth"] == 1100


def test_a_host_s_spans_and_odd_text_are_shown_and_stay_valid_json():
    finished = []
    wakeline.on_finish(finished.append)
    tracer = get_tracer("host")
    with wakeline.agent("caf\udce9") as run, tracer.start_as_current_span("SELECT") as span:
        span.add_event("rows", {"mean": float("nan")})
        wakeline.record_change("api", "crm")
    for trace in (*finished, run.trace):
        assert [span.kind for span in trace.spans] == ["agent", None]
        assert json.loads(trace.to_json())["agent"].startswith("caf")
        assert "NaN" not in trace.to_json()
        assert re.search(r"agent caf\\udce9.*span SELECT.*rows", trace.pretty(), re.S)
        assert re.search(r"change api .* crm, not reversible", trace.pretty())


def test_a_conversation_shows_each_message_once(client):
    wakeline.instrument(capture_content=True)
    messages = [{"role": "user", "content": "First"}]
    with wakeline.agent("chat") as run:
        reply = client.chat.completions.create(model="m", messages=messages).choices[0].message
        messages += [reply.to_dict(), {"role": "user", "content": "Second"}]
        client.chat.completions.create(model="m", messages=messages)
    shown = run.trace.pretty(content=True)
    assert [shown.count(text) for text in ("First", "the 2 messages above", "Second")] == [1, 1, 1]
