"""Spans of other instrumentors, in the shapes that the conventions have had."""

import json
import time

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import SpanKind, StatusCode

import wakeline
from tests.frameworks.scenario import COST_OF_A_TURN, PRICES, outermost, stored_bytes, tree
from tests.support.providers import GPT, HELLO, Server, chat_reply, message_reply
from tests.support.receiver import HttpReceiver

OPERATION = "gen_ai.operation.name"
USAGE = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 20}
CHAT = {OPERATION: "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": GPT, **USAGE}
AGENT = {OPERATION: "invoke_agent", "gen_ai.agent.name": "support"}
TOOL = {OPERATION: "execute_tool", "gen_ai.tool.name": "refund"}


@pytest.fixture
def tracer():
    wakeline.instrument(prices=PRICES)
    return trace.get_tracer("some.instrumentor")


def ask(usage=(100, 20)):
    Server(chat_reply(usage=usage)).openai().chat.completions.create(model=GPT, messages=HELLO)


def only_execution():
    (execution,) = wakeline.inspect("last").executions
    return execution


@pytest.mark.parametrize(
    "attributes",
    [
        {
            **CHAT,
            "gen_ai.provider.name": "azure.ai.openai",
            "gen_ai.usage.cache_read.input_tokens": 30,
            "gen_ai.usage.cache_write.input_tokens": 10,
            "gen_ai.usage.cache_creation.input_tokens": 10,
        },
        {
            "gen_ai.system": "az.ai.openai",
            "gen_ai.request.model": GPT,
            "gen_ai.usage.prompt_tokens": "100",
            "gen_ai.usage.completion_tokens": 20.0,
            "gen_ai.usage.cache_read_input_tokens": 30,
            "gen_ai.usage.cache_creation_input_tokens": 10,
        },
        {
            "openinference.span.kind": "LLM",
            "llm.provider": "azure",
            "llm.system": "openai",
            "llm.invocation_parameters": json.dumps({"model": GPT}),
            "llm.token_count.prompt": 100,
            "llm.token_count.completion": 20,
            "llm.token_count.prompt_details.cache_read": 30,
            "llm.token_count.prompt_details.cache_write": 10,
        },
    ],
    ids=["today", "first edition", "openinference"],
)
def test_every_spelling_gives_the_same_span(tracer, attributes):
    with wakeline.agent("support"):
        tracer.start_span("their name", attributes=attributes).end()
    kept = only_execution().attributes
    assert {name: kept[name] for name in kept if name.startswith(("gen_ai.", "llm."))} == {
        **CHAT,
        "gen_ai.provider.name": "azure.ai.openai",
        "gen_ai.agent.name": "support",
        "gen_ai.usage.cache_read.input_tokens": 30,
        "gen_ai.usage.cache_write.input_tokens": 10,
    }
    assert outermost().cost == only_execution().cost > 0


def test_input_that_left_out_the_cache_gets_it_added(tracer):
    with wakeline.agent("support"):
        attributes = {**CHAT, "gen_ai.usage.cache_read_input_tokens": 800}
        tracer.start_span("chat", attributes=attributes).end()
    assert only_execution().usage.input == 900


@pytest.mark.parametrize("count", [-1, "many", float("nan"), float("inf"), True, (1, 2)])
def test_a_count_that_is_none_is_unknown_and_not_zero(tracer, count):
    with wakeline.agent("support"):
        tracer.start_span("chat", attributes=CHAT | dict.fromkeys(USAGE, count)).end()
    assert (outermost().cost, outermost().cost_is_partial) == (None, True)


def test_spans_that_say_what_they_are_only_after_they_start(tracer):
    with tracer.start_as_current_span("one") as agent:
        agent.set_attributes({**AGENT, **USAGE, "gen_ai.conversation.id": "visit"})
        with tracer.start_as_current_span("two") as chat:
            chat.set_attributes(CHAT)
            ask()
        with tracer.start_as_current_span("three") as tool:
            tool.set_attributes(TOOL)
    run = outermost()
    assert (run.conversation_id, run.cost) == ("visit", pytest.approx(COST_OF_A_TURN))
    assert tree(run.id) == [
        "support > model: completed",
        "support > tool refund: completed",
        "support: completed",
    ]
    assert "gen_ai.usage.input_tokens" not in wakeline.get_trace(run.id).spans[0].attributes


def test_a_span_that_says_so_only_after_our_call_inside_it_is_no_second_bill(tracer):
    with wakeline.agent("support"), tracer.start_as_current_span("chat") as chat:
        ask()
        chat.set_attributes(CHAT)
    assert (outermost().model_calls, outermost().usage.input) == (1, 100)
    assert [span.usage.input for span in wakeline.get_trace("last").spans[1:]] == [None, 100]


@pytest.mark.parametrize("made", ["by callbacks", "after the fact"])
def test_a_span_that_is_never_current_is_no_second_bill(tracer, made):
    with wakeline.agent("support"):
        for _ in range(2):
            started = time.time_ns()
            span = tracer.start_span("chat", attributes=CHAT) if made == "by callbacks" else None
            ask()
            (span or tracer.start_span("chat", attributes=CHAT, start_time=started)).end()
    assert (outermost().model_calls, outermost().usage.input) == (2, 200)


def test_other_requests_at_the_same_time_are_all_billed(tracer):
    with wakeline.agent("support"):
        other_size = {**CHAT, "gen_ai.usage.input_tokens": 7}
        spans = [tracer.start_span("chat", attributes=each) for each in (other_size, CHAT, CHAT)]
        ask()  # which one of the two that look alike reports
        for span in spans:
            span.end()
    assert (outermost().model_calls, outermost().usage.input) == (3, 207)


def test_retries_inside_one_span_stand_side_by_side(tracer):
    with wakeline.agent("support"), tracer.start_as_current_span("chat", attributes=CHAT):
        ask()
        ask()
    assert tree("last") == [*["support > model: completed"] * 2, "support: completed"]


def test_a_hosted_agent_is_billed_from_its_own_span(tracer):
    attributes = {**CHAT, **AGENT}
    tracer.start_span("invoke_agent", kind=SpanKind.CLIENT, attributes=attributes).end()
    assert outermost().cost == only_execution().cost == pytest.approx(COST_OF_A_TURN)


def test_an_agent_that_ends_before_its_calls_is_not_billed_as_a_hosted_one(tracer):
    total = {name: 2 * count for name, count in USAGE.items()}
    agent = tracer.start_span("invoke_agent", attributes={**CHAT, **AGENT, **total})
    inside = trace.set_span_in_context(agent)
    for span in agent, *[tracer.start_span("chat", inside, attributes=CHAT) for _ in range(2)]:
        span.end()
    assert (outermost().model_calls, outermost().cost) == (2, pytest.approx(2 * COST_OF_A_TURN))


def test_what_they_spend_stops_the_next_gated_call(tracer):
    budget = wakeline.Budget(cost=COST_OF_A_TURN)
    with pytest.raises(wakeline.BudgetExceeded), wakeline.agent("support", budget=budget):
        tracer.start_span("chat", attributes=CHAT).end()
        ask()


@pytest.mark.parametrize("stop", [wakeline.ApprovalRequired, wakeline.BudgetExceeded])
def test_a_decorated_tool_inside_theirs_is_one_execution_and_is_gated(tracer, stop):
    ran = []

    @wakeline.tool
    def refund():
        with tracer.start_as_current_span("again", attributes=TOOL):
            ran.append(True)

    budget = wakeline.Budget(tool_calls=1 if stop is wakeline.BudgetExceeded else 5)
    with pytest.raises(stop), wakeline.agent("support", budget=budget):
        with tracer.start_as_current_span("tool", attributes=TOOL):
            refund()
        if stop is wakeline.ApprovalRequired:
            wakeline.configure_tool("refund", approval=True)
        with tracer.start_as_current_span("tool", attributes=TOOL):
            refund()
    assert (ran, outermost().tool_calls) == ([True], 1)
    assert [each.status for each in wakeline.inspect("last").executions] == ["completed", "stopped"]


def test_a_tool_that_cannot_be_gated_says_so(tracer, caplog):
    wakeline.configure_tool("refund", approval=True)
    tracer.start_span("tool", attributes=TOOL).end()
    assert "'refund' ran without its approval" in caplog.text


def test_tools_whose_arguments_are_unknown_do_not_look_like_a_loop(tracer):
    for name, arguments in (("hidden", {}), ("stuck", {"gen_ai.tool.call.arguments": "{}"})):
        with wakeline.agent(name):
            for _ in range(6):
                result = {"gen_ai.tool.call.result": "no"} if arguments else {}
                tracer.start_span("tool", attributes=TOOL | arguments | result).end()
    stuck, hidden = wakeline.list_runs()
    assert stuck.risk.score > hidden.risk.score


def test_a_reported_failure_fails_the_run(tracer):
    span = tracer.start_span("agent", attributes={**AGENT, "error.type": "shop.Closed"})
    span.set_status(StatusCode.ERROR, "SECRET")
    span.end()
    assert (outermost().status, outermost().reason) == ("failed", "Closed")
    assert b"SECRET" not in stored_bytes()


def test_their_run_is_blocked_and_continued_like_ours(tracer):
    refund = wakeline.tool("refund", approval=True)(lambda: "done")

    @wakeline.context(run_id="job")
    def support():
        with tracer.start_as_current_span("agent", attributes=AGENT):
            return refund()

    with pytest.raises(wakeline.ApprovalRequired) as stop:
        support()
    assert tree("job") == ["support: stopped"]
    wakeline.approve(stop.value.approval_id)
    assert support() == "done"
    assert (outermost().status, outermost().attempts) == ("completed", 2)


def test_text_under_any_name_is_content_on_their_spans_but_not_on_the_hosts(tracer):
    theirs = {"crew.task": "SECRET", "input.value": 123456789, "crew.size": 3, "tags": ["SECRET"]}
    with wakeline.agent("support"):
        for kind in ("CHAIN", "RETRIEVER", "TOOL"):
            span = tracer.start_span("step", attributes={"openinference.span.kind": kind, **theirs})
            span.add_event("gen_ai.user.message", {"content": "SECRET"})
            span.record_exception(ValueError("SECRET"))
            span.end()
        query = tracer.start_span("SELECT", attributes={"db.system.name": "sqlite"})
        query.record_exception(ValueError("SECRET"))
        query.end()
    *steps, query = wakeline.get_trace("last").spans[1:]
    assert [step.attributes["crew.size"] for step in steps] == [3, 3, 3]
    assert not [step for step in steps if "input.value" in step.attributes]
    assert query.attributes["db.system.name"] == "sqlite"
    assert b"SECRET" not in stored_bytes()


def test_a_frameworks_span_is_about_ai_whatever_its_attributes_are_called():
    with HttpReceiver() as collector:
        wakeline.instrument(endpoint=collector.url)
        with wakeline.agent("support"):
            tracer = trace.get_tracer("strands.telemetry.tracer")
            span = tracer.start_span("recall", attributes={"query": "SECRET", "found": 3})
            span.add_link(span.get_span_context(), {"memory": "SECRET"})
            span.end()
        stored = stored_bytes()
    assert wakeline.get_trace("last").spans[1].attributes["found"] == 3
    assert b"recall" in b"".join(collector.bodies)
    assert b"SECRET" not in stored + b"".join(collector.bodies)


@pytest.mark.parametrize("they_end_it", [False, True])
@pytest.mark.parametrize("hosts_provider", [False, True])
def test_what_they_write_on_our_span_is_no_second_bill_and_no_content(hosts_provider, they_end_it):
    """As LiteLLM's own OpenTelemetry callback does, with whichever span is current."""
    provider = TracerProvider(shutdown_on_exit=False) if hosts_provider else None
    with HttpReceiver() as collector:
        wakeline.instrument(prices=PRICES, endpoint=collector.url, tracer_provider=provider)
        with pytest.raises(KeyError), wakeline.agent("support"):
            with wakeline.phase("plan"):
                trace.get_current_span().set_attribute("order.id", "1234")
                trace.get_current_span().record_exception(ValueError("SECRET"))
            ask()
            ours = trace.get_current_span()
            ours.set_attributes({**CHAT, "gen_ai.input.messages": "SECRET", "metadata": "SECRET"})
            ours.add_event("gen_ai.content.prompt", {"text": "SECRET"})
            ours.set_status(StatusCode.OK)
            if they_end_it:
                ours.end()
            raise KeyError
        stored = stored_bytes()
    run, phase, _ = wakeline.get_trace("last").spans
    assert (run.attributes[OPERATION], run.status) == ("invoke_agent", "failed")
    assert run.attributes.keys().isdisjoint([*USAGE, "gen_ai.request.model"])
    assert phase.attributes["order.id"] == "1234"
    assert b"SECRET" not in stored + b"".join(collector.bodies)


def test_with_content_on_their_json_is_masked_as_data(tracer):
    wakeline.instrument(capture_content=True)
    arguments = json.dumps({"order": 7, "password": "hunter2"})
    with wakeline.agent("support"):
        attributes = {"openinference.span.kind": "TOOL", "input.value": arguments}
        tracer.start_span("refund", attributes=attributes).end()
    assert json.loads(only_execution().attributes["gen_ai.tool.call.arguments"])["order"] == 7
    assert b"hunter2" not in stored_bytes()


@pytest.mark.parametrize("integrations", [None, []])
def test_the_spans_of_anthropics_tool_runner(integrations):
    import anthropic

    @anthropic.beta_tool
    def lookup(order: str) -> str:
        """Find an order."""
        return "SECRET"

    wakeline.instrument(integrations=integrations)
    server = Server(message_reply(tool_calls=[("lookup", {"order": "SECRET"})]), message_reply())
    server.anthropic().beta.messages.tool_runner(
        model="claude-sonnet-4-5", max_tokens=50, messages=HELLO, tools=[lookup]
    ).until_done()
    run = outermost()
    assert (run.model_calls, run.tool_calls, run.usage.input) == (2, 1, 20)
    assert b"SECRET" not in stored_bytes()
