"""Three real instrumentors of the OpenAI client: around wakeline's patch, inside it, and alone."""

import asyncio

import openai
import pytest
from openai.resources import Embeddings
from openai.resources.chat import AsyncCompletions, Completions
from openinference.instrumentation import OITracer, TraceConfig
from openinference.instrumentation.openai import OpenAIInstrumentor as OpenInference
from opentelemetry import trace
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor as Official
from opentelemetry.instrumentation.openai import OpenAIInstrumentor as OpenLLMetry
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import wakeline
from tests.frameworks.scenario import (
    ANSWER,
    COST_OF_A_TURN,
    PRICES,
    QUESTION,
    Model,
    outermost,
    stored_bytes,
    tree,
)
from tests.support import offline
from tests.support.providers import GPT, Server, embeddings_reply, failure
from tests.support.receiver import HttpReceiver

offline.switch_off()

ASKED = {"model": GPT, "messages": [{"role": "user", "content": QUESTION}]}
STREAMED = {**ASKED, "stream": True, "stream_options": {"include_usage": True}}
ONE_CALL = ["support > model: completed", "support: completed"]


@pytest.fixture(params=[OpenInference, OpenLLMetry, Official], ids=["oi", "openllmetry", "otel"])
def instrumentor(request):
    return request.param


@pytest.fixture
def switch_on(monkeypatch):
    """Each records all the content that it can."""
    undo = []

    def switch_on(instrumentor, **options):
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
        instrumentor().instrument(**options)
        undo.append(instrumentor().uninstrument)

    yield switch_on
    for each in reversed(undo):
        each()
    wakeline.shutdown()
    # OpenLLMetry leaves its wrappers in place.
    for resource in (Completions, AsyncCompletions, Embeddings):
        while hasattr(vars(resource)["create"], "_self_wrapper"):
            resource.create = vars(resource)["create"].__wrapped__
    for client in (openai.OpenAI, openai.AsyncOpenAI):  # and OpenInference a copy of this
        if "request" in vars(client):
            del client.request
    assert not offline.refused


def ask(how):
    model = Model(ANSWER)

    async def ask_async():
        completions = model.async_openai().chat.completions
        if how == "async":
            return await completions.create(**ASKED)
        return [chunk async for chunk in await completions.create(**STREAMED)]

    if how == "sync":
        model.openai().chat.completions.create(**ASKED)
    elif how == "stream":
        list(model.openai().chat.completions.create(**STREAMED))
    else:
        asyncio.run(ask_async())


@pytest.mark.parametrize("how", ["sync", "stream", "async", "async stream"])
@pytest.mark.parametrize("order", ["before us", "after us", "alone"])
def test_one_request_is_one_span_and_one_bill_with_no_content(instrumentor, switch_on, order, how):
    events, deltas = [], []
    wakeline.on("text.delta", deltas.append)
    if order == "before us":
        switch_on(instrumentor)
    with HttpReceiver() as collector:
        wakeline.instrument(
            prices=PRICES,
            endpoint=collector.url,
            observer=events.append,
            capture_content=False,
            integrations=[] if order == "alone" else None,
        )
        if order != "before us":
            switch_on(instrumentor)
        with wakeline.agent("support"):
            ask(how)
        stored = stored_bytes()

    run = outermost()
    assert (run.model_calls, run.usage.total) == (1, 120)
    assert run.cost == pytest.approx(COST_OF_A_TURN)
    assert tree(run.id) == ONE_CALL
    assert [event.kind for event in events].count("model.completed") == 1
    assert collector.names() == ["chat gpt-4o", "invoke_agent support"]
    (call,) = wakeline.inspect(run.id).executions
    assert call.attributes["gen_ai.provider.name"] == "openai"
    # Only our own patch announces text.
    assert len(deltas) > 0 or order == "alone"
    assert call.attributes["gen_ai.usage.input_tokens"] == 100
    assert b"SECRET" not in stored + b"".join(collector.bodies)


def test_its_content_is_masked_when_content_is_on(instrumentor, switch_on):
    def redact(text):
        return text.replace("SECRET", "hidden")

    wakeline.instrument(integrations=[], capture_content=True, redact=redact)
    switch_on(instrumentor)
    ask("sync")
    stored = stored_bytes()
    assert b"hidden-question" in stored
    assert b"hidden-answer" in stored
    assert b"SECRET" not in stored


def test_inside_our_call_it_adds_no_span_but_lends_its_usage(instrumentor, switch_on):
    wakeline.instrument(prices=PRICES, integrations=[])
    switch_on(instrumentor)
    with wakeline.agent("support"), wakeline.model(GPT, provider="openai"):
        ask("sync")
    assert [span.kind for span in wakeline.get_trace("last").spans] == ["agent", "model"]
    assert outermost().cost == pytest.approx(COST_OF_A_TURN)


@pytest.mark.parametrize("patched", [True, False])
def test_all_three_at_once_bill_once(switch_on, patched):
    wakeline.instrument(prices=PRICES, integrations=None if patched else [])
    for each in (OpenInference, OpenLLMetry, Official):
        switch_on(each)
    with wakeline.agent("support"):
        ask("sync")
        ask("stream")
    assert [span.kind for span in wakeline.get_trace("last").spans] == ["agent", "model", "model"]
    assert outermost().cost == pytest.approx(2 * COST_OF_A_TURN)


def test_the_hosts_exporter_gets_one_model_span_too(instrumentor, switch_on):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    wakeline.instrument(prices=PRICES, tracer_provider=provider)
    switch_on(instrumentor, tracer_provider=provider)
    ask("sync")
    (span,) = exporter.get_finished_spans()
    assert span.attributes["wakeline.cost"] == pytest.approx(COST_OF_A_TURN)


@pytest.mark.parametrize("patched", [True, False])
def test_a_failed_request_is_one_failed_call(instrumentor, switch_on, patched):
    wakeline.instrument(integrations=None if patched else [], capture_content=False)
    switch_on(instrumentor)
    with pytest.raises(openai.BadRequestError), wakeline.agent("support"):
        Server(failure(400)).openai().chat.completions.create(**ASKED)
    (call,) = wakeline.inspect("last").executions
    assert (call.status, call.error_type) == ("failed", "BadRequestError")
    assert b"It failed" not in stored_bytes()


@pytest.mark.parametrize("order", [1, -1], ids=["before us", "after us"])
def test_a_gate_still_refuses_and_leaves_no_failed_span(instrumentor, switch_on, order):
    for step in (lambda: switch_on(instrumentor), wakeline.instrument)[::order]:
        step()
    budget = wakeline.Budget(model_calls=1)
    with pytest.raises(wakeline.BudgetExceeded), wakeline.agent("support", budget=budget):
        ask("sync")
        ask("sync")
    assert [span.kind for span in wakeline.get_trace("last").spans] == ["agent", "model"]


def test_embeddings_are_priced_and_their_vectors_left_out(instrumentor, switch_on):
    wakeline.instrument(integrations=[], capture_content=False)
    switch_on(instrumentor)
    client = Server(embeddings_reply(tokens=1_000_000)).openai()
    with wakeline.agent("support"):
        client.embeddings.create(model="text-embedding-3-small", input="SECRET")
    assert (outermost().cost, outermost().cost_is_partial) == (pytest.approx(0.02), False)
    stored = stored_bytes()
    assert b"SECRET" not in stored
    assert b"0.125]" not in stored


def test_openinference_agents_and_tools_become_runs_with_scores(switch_on):
    wakeline.instrument(prices=PRICES, capture_content=False)
    switch_on(OpenInference)
    tracer = OITracer(trace.get_tracer("shop"), TraceConfig())

    @tracer.tool
    def check_stock(item: str) -> str:
        raise LookupError(item)

    @tracer.agent
    def support(question: str) -> str:
        ask("sync")
        with pytest.raises(LookupError):
            check_stock("SECRET-item")
        return ANSWER

    support(QUESTION)
    run = outermost()
    assert tree(run.id) == sorted([*ONE_CALL, "support > tool check_stock: failed"])
    assert run.cost == pytest.approx(COST_OF_A_TURN)
    assert run.risk.score > 0
    assert wakeline.agent_stats("support").runs == 1
    assert b"SECRET" not in stored_bytes()
