import gc
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import wakeline
from tests.pipeline.spans import PRICES, agent, all_runs, chat, feed, ids, span, tool, usage
from tests.store.support import start_python
from tests.support.providers import GPT, HELLO, Server, chat_reply


def support_run():
    root = span(agent(**{"gen_ai.conversation.id": "visit"}))
    http = span({"http.route": "/stock"}, root, (20, 60))
    child = span(agent("stock"), http, (21, 59))
    return [
        span(chat(100), root, (1, 10)),
        span(tool(), root, (11, 12), failed=True),
        span(chat(50), child, (22, 30)),
        *(child, http, root),
    ]


def test_old_spans_become_runs_with_cost_risk_trust_and_statistics():
    exporter = InMemorySpanExporter()
    feed(support_run(), exporter=exporter)
    run, child = all_runs()
    assert (run.agent, run.status, run.seconds) == ("support", "completed", 100)
    assert (run.cost, run.model_calls, run.tool_calls) == (pytest.approx(1.5), 2, 1)
    assert (child.parent_id, child.cost, child.conversation_id) == (run.id, 0.5, "visit")
    assert run.risk.score > child.risk.score
    assert wakeline.agent_stats("support").runs == 1
    copies = {each.name: each.attributes for each in exporter.get_finished_spans()}
    assert len(exporter.get_finished_spans()) == 6
    own = copies["invoke_agent support"]
    assert (own["wakeline.run.id"], own["wakeline.run.cost"]) == (run.id, pytest.approx(1.5))
    assert own["wakeline.risk.score"] == pytest.approx(run.risk.score)
    assert own["wakeline.trust.score"] == pytest.approx(run.trust.score)
    assert copies["chat m"]["wakeline.cost"] == 0.5


@st.composite
def traces(draw):
    """A few traces of nested agents, calls and plain spans. Some parents never come."""
    made = []
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, 500))
        lost = ids() if draw(st.booleans()) else None
        inner = [(span(agent(draw(st.sampled_from("ab"))), lost, (start, start + 100)), start, 100)]
        for number in range(draw(st.integers(0, 9))):
            parent, begin, length = draw(st.sampled_from(inner))
            begin, length = begin + length * draw(st.sampled_from([0.1, 0.4])), length / 2
            kinds = [agent(f"n{number}"), agent(f"h{number}", **usage(7)), {}, tool()]
            said = draw(st.sampled_from([*kinds, tool("other"), chat(number + 1)]))
            new = span(said, parent, (begin, begin + length), failed=draw(st.integers(0, 4)) == 0)
            inner.append((new, begin, length))
        made += [each for each, _, _ in inner]
    return made


def stored_after(folder, batches, *, restart=False):
    wakeline.shutdown()
    store = folder.mktemp("store") / "wakeline.db"
    for some in [[batch] for batch in batches] if restart else [batches]:
        feed(*some, store=store)
    return sorted(all_runs(), key=lambda run: run.id)


@settings(max_examples=20)
@given(spans=traces(), data=st.data())
def test_the_same_spans_in_any_order_give_the_same_runs(tmp_path_factory, spans, data):
    live = sorted(spans, key=lambda each: each.end_time)
    again = data.draw(st.lists(st.sampled_from(spans), max_size=4))
    shuffled = data.draw(st.permutations(spans + again))
    expected = stored_after(tmp_path_factory, [live])
    assert len(expected) == sum("gen_ai.agent.name" in each.attributes for each in spans)
    assert stored_after(tmp_path_factory, [shuffled]) == expected


@settings(max_examples=25)
@given(spans=traces(), data=st.data(), restart=st.booleans())
def test_late_spans_bring_the_totals_up_to_date(tmp_path_factory, spans, data, restart):
    def totals(runs):
        billed = {
            run.id: sum(each.cost or 0 for each in wakeline.get_trace(run.id).spans) for run in runs
        }
        assert all(billed[run.id] == pytest.approx(run.cost) for run in runs)
        return [
            (r.id, r.parent_id, round(r.cost, 6), r.usage, r.model_calls, r.tool_calls)
            for r in runs
        ]

    shuffled = data.draw(st.permutations(spans + spans[:2]))
    cut = data.draw(st.integers(0, len(shuffled)))
    expected = totals(stored_after(tmp_path_factory, [spans]))
    late = stored_after(tmp_path_factory, [shuffled[:cut], shuffled[cut:]], restart=restart)
    assert totals(late) == expected


def test_a_late_span_changes_totals_and_no_score():
    *calls, root = support_run()
    feed([root])
    before = wakeline.inspect("last").run
    feed(calls)
    after = wakeline.inspect(before.id).run
    assert (before.cost, after.cost) == (0, pytest.approx(1.5))
    assert (after.risk, after.trust, after.attempts) == (before.risk, before.trust, 1)


@pytest.mark.parametrize("store", [None, False])
def test_spans_that_come_again_are_not_passed_on_or_announced_again(store):
    exporter, ended, spans = InMemorySpanExporter(), [], support_run()
    wakeline.on("model.completed", ended.append)
    feed(spans + spans, spans, exporter=exporter, store=store)
    assert (len(exporter.get_finished_spans()), len(ended)) == (6, 2)


def test_a_call_whose_parent_never_comes_goes_to_the_run_that_surely_holds_it():
    root = span(agent())
    left, right = (span(agent(name), root, (10, 90)) for name in ("left", "right"))
    feed([root, left, right, span(chat(100), ids(root.context.trace_id), (20, 30))])
    assert {run.agent: run.cost for run in all_runs()} == {"support": 1, "left": 0, "right": 0}


def test_a_call_whose_run_never_comes_is_still_stored_and_priced():
    orphan = span(chat(100), ids())
    feed([orphan])
    assert wakeline.get_trace(f"{orphan.context.trace_id:032x}").cost == 1


def test_ids_that_form_a_cycle_lose_no_call():
    first = span(chat(100), ids())
    second = span(tool(), first)
    looped = ReadableSpan("span", first.context, second.context, first.resource, chat(100))
    exporter = InMemorySpanExporter()
    feed([looped, second], exporter=exporter)
    assert len(exporter.get_finished_spans()) == 2


def test_a_model_span_around_others_is_not_billed_again():
    root = span(agent(**usage(300)))
    outer = span(chat(300), root, (1, 50), source="framework")
    feed([root, outer, span(chat(100), outer, (2, 10)), span(chat(200), outer, (11, 20))])
    [run] = all_runs()
    assert (run.cost, run.model_calls) == (3, 2)


def test_held_spans_are_bounded_and_none_is_lost():
    class Counter(InMemorySpanExporter):
        count = 0

        def export(self, spans):
            self.count += len(spans)
            return SpanExportResult.SUCCESS

    exporter = Counter()
    processor = wakeline.SpanProcessor(exporter, store=False)
    text = "x" * 2**20
    for _ in range(3000):
        processor.on_end(span({"db.query.text": text}, ids()))
    deadline = time.monotonic() + 60
    while exporter.count < 3000 - 64 and time.monotonic() < deadline:
        time.sleep(0.05)
    gc.collect()
    assert sum(type(each) is ReadableSpan for each in gc.get_objects()) < 1000
    assert processor.force_flush()
    processor.shutdown()
    assert exporter.count == 3000


@pytest.mark.parametrize("capture", [False, True])
def test_content_follows_the_setting(capture):
    exporter, root = InMemorySpanExporter(), span(agent())
    call = span(tool(arguments='{"city": "Oslo", "password": "hunter2"}'), root)
    feed([root, call], exporter=exporter, capture_content=capture)
    told = str([dict(each.attributes) for each in exporter.get_finished_spans()])
    for text in told, wakeline.get_trace("last").to_json():
        assert ("Oslo" in text, "hunter2" in text) == (capture, False)


def test_an_exporter_that_fails_fails_the_flush_and_not_the_store(caplog):
    exporter = InMemorySpanExporter()
    exporter.shutdown()
    processor = wakeline.SpanProcessor(exporter, prices=PRICES)
    for each in support_run():
        processor.on_end(each)
    assert not processor.force_flush()
    processor.shutdown()
    assert "dropping spans" in caplog.text
    assert wakeline.inspect("last").run.cost == pytest.approx(1.5)


@pytest.mark.parametrize("option", [{"exporter": "otlp"}, {"prices": 3}, {"capture_content": "?"}])
def test_a_wrong_option_is_named(option):
    with pytest.raises(wakeline.ConfigurationError, match=next(iter(option))):
        wakeline.SpanProcessor(**option)


@pytest.mark.parametrize("how", ["joined", "joined first", "apart", "another store", "no store"])
def test_with_instrument_as_well_nothing_is_counted_twice(how):
    prices = {GPT: PRICES["m"], **PRICES}
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    options = {
        "tracer_provider": None if how == "apart" else provider,
        "store": {"another store": "other.db", "no store": False}.get(how, "both.db"),
    }
    if how == "joined first":
        wakeline.instrument(prices=prices, **options)
    provider.add_span_processor(wakeline.SpanProcessor(exporter, "both.db", prices))
    wakeline.instrument(prices=prices, **options)
    ended, tracer = [], provider.get_tracer("theirs")
    wakeline.on("model.completed", ended.append)
    with tracer.start_as_current_span("agent", attributes=agent()):
        with tracer.start_as_current_span("chat", attributes=chat(100)):
            client = Server(chat_reply(usage=(100, 1))).openai()
            client.chat.completions.create(model=GPT, messages=HELLO)
        with tracer.start_as_current_span("query"):
            tracer.start_span("chat", attributes=chat(50)).end()
    provider.shutdown()
    wakeline.instrument(store="both.db")
    [run] = all_runs()
    assert (run.cost, run.model_calls, len(ended)) == (pytest.approx(1.5), 2, 2)
    copies = exporter.get_finished_spans()
    assert sorted(each.attributes.get("wakeline.cost", 0) for each in copies) == [0, 0, 0.5, 1]


DECORATED = """
import wakeline
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from tests.pipeline.spans import PRICES, chat

provider = TracerProvider(shutdown_on_exit=False)
provider.add_span_processor(wakeline.SpanProcessor(prices=PRICES))
trace.set_tracer_provider(provider)
with wakeline.context(case="one"), wakeline.agent("support") as run:
    wakeline.tool("look")(len)("")
    trace.get_tracer("theirs").start_span("chat", attributes=chat(100)).end()
print(run.id)
"""


def test_decorated_code_needs_no_instrument_and_the_exit_settles(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    run_id = subprocess.check_output([sys.executable, "-c", DECORATED], text=True).strip()
    run = wakeline.inspect(run_id).run
    assert (run.cost, run.tool_calls, run.case) == (1, 1, "one")


def test_it_patches_nothing_and_sets_no_global_provider():
    import openai

    before = openai.OpenAI.request, trace.get_tracer_provider()
    feed(support_run())
    assert (openai.OpenAI.request, trace.get_tracer_provider()) == before


@pytest.fixture
def their_tracer():
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(wakeline.SpanProcessor(prices=PRICES))
    yield provider.get_tracer("theirs")
    provider.shutdown()


def test_a_process_sees_its_runs_that_are_still_held(their_tracer):
    with their_tracer.start_as_current_span("open", attributes=agent("open")):
        their_tracer.start_span("chat", attributes=chat()).end()
        assert all_runs() == []
    assert [(run.agent, run.cost) for run in all_runs()] == [("open", 1)]
    their_tracer.start_span("judged", attributes=agent("judged")).end()
    wakeline.record_outcome("last", False)
    their_tracer.start_span("scored", attributes=agent("scored")).end()
    wakeline.score("last", "tone", 0.5)
    found = [wakeline.inspect(run.id) for run in all_runs()]
    assert [(bool(each.outcome), dict(each.scores)) for each in found] == [
        (False, {}),
        (True, {}),
        (False, {"tone": 0.5}),
    ]


@pytest.mark.parametrize(
    ("prices", "cost"), [(None, 1), ({"m": {"input": 20_000, "output": 0}}, 2)]
)
def test_instrument_takes_the_processors_prices_where_it_has_none(their_tracer, prices, cost):
    wakeline.instrument(prices=prices)
    with their_tracer.start_as_current_span("agent", attributes=agent()):
        their_tracer.start_span("chat", attributes=chat(100)).end()
    assert wakeline.inspect("last").run.cost == cost


@pytest.mark.parametrize("instrumented", [False, True])
def test_labels_are_the_same_with_and_without_instrument(their_tracer, instrumented):
    if instrumented:
        wakeline.instrument()

    def run(early, late):
        with their_tracer.start_as_current_span("agent", attributes=agent(**early)) as opened:
            opened.set_attributes(late)
            their_tracer.start_span("chat", attributes=chat(100)).end()
            opened.set_attribute("user.id", 5)

    said = {"wakeline.run.case": 0, "wakeline.run.version": 2, "wakeline.label.tenant": "acme"}
    run(said, {})
    run({}, said)
    with wakeline.context(case="given", user_id="ann", labels={"tenant": "own", "plan": "pro"}):
        run(said, {})
    assert [(r.case, r.version, r.user_id, dict(r.labels)) for r in all_runs()] == [
        *[("0", "2", "5", {"tenant": "acme"})] * 2,
        ("given", "2", "ann", {"tenant": "own", "plan": "pro"}),
    ]
    assert {row.key["tenant"]: row.cost for row in wakeline.costs(by="tenant")} == {
        "acme": 2,
        "own": 1,
    }


ALONE = """
import multiprocessing, os, signal, wakeline
from opentelemetry.sdk.trace import TracerProvider
from tests.pipeline.spans import agent

provider = TracerProvider()
provider.add_span_processor(wakeline.SpanProcessor())

def job(name):
    provider.get_tracer("theirs").start_span("agent", attributes=agent(name)).end()
"""
ENDINGS = {
    "SIGTERM": ("job('a'); signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM),
    "a pool": ("with multiprocessing.get_context('fork').Pool(1) as pool: pool.map(job, 'a')", 0),
    "a fork": ("os.wait() if os.fork() else (job('a'), os._exit(0))", 0),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_what_it_holds_is_stored_however_the_process_ends(ending, tmp_path):
    code, status = ENDINGS[ending]
    start_python(ALONE + code, store=tmp_path / "runs.db").finish(status, quiet=False)
    wakeline.instrument(store=tmp_path / "runs.db")
    assert [run.agent for run in all_runs()] == ["a"]


def test_it_handles_sigterm_until_its_own_shutdown():
    processor = wakeline.SpanProcessor()
    wakeline.instrument()
    wakeline.shutdown()
    assert callable(signal.getsignal(signal.SIGTERM))
    processor.shutdown()
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_it_takes_prices_from_the_environment(monkeypatch):
    monkeypatch.setenv("WAKELINE_PRICES", '{"m": {"input": 30000, "output": 0}}')
    root = span(agent())
    feed([span(chat(100), root), root], prices=None)
    assert [run.cost for run in all_runs()] == [3]


def test_its_exporter_gets_a_call_that_only_the_global_provider_has_a_span_of():
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(wakeline.SpanProcessor(exporter))
    wakeline.instrument()

    def answer(_):
        provider.get_tracer("theirs").start_span("chat", attributes=chat(100)).end()
        return chat_reply()

    Server(answer).openai().chat.completions.create(model=GPT, messages=HELLO)
    provider.shutdown()
    costs = [each.attributes.get("wakeline.cost") for each in exporter.get_finished_spans()]
    assert costs == [pytest.approx(0.000075)]
