"""What providers charge beside plain tokens. Each figure is worked out from the listed rates."""

import base64
import re

import pytest
from opentelemetry.sdk.trace import TracerProvider

import wakeline
from tests.support import providers as mock
from tests.support.providers import CLAUDE, GPT, HELLO, Events, Server
from wakeline import Budget, BudgetExceeded

OPENROUTER = "https://openrouter.ai/api/v1"
OPUS, NEON = "claude-opus-4-8", "gemini-4-neon"  # $5 and $25; $3 and $15
USED = (1000, 100)


def chat(model=GPT, url=None, tier=None, **usage):
    reply = mock.chat_reply(usage=USED, model=model) | {"service_tier": tier}
    reply["usage"] |= usage
    client = Server(reply).openai(base_url=url)
    client.chat.completions.create(model=model, messages=HELLO)


def respond(*hosted, model=GPT):
    reply = mock.response_reply(usage=USED, model=model)
    reply["output"] += [{"id": "x", "status": "completed", **item} for item in hosted]
    Server(reply).openai().responses.create(model=model, input="Hello")


def claude(model=CLAUDE, client="Anthropic", **usage):
    reply = mock.message_reply(usage=USED, model=model)
    reply["usage"] |= usage
    Server(reply).anthropic(client).messages.create(model=model, max_tokens=9, messages=HELLO)


def gemini(model=NEON, grounding=None, **usage):
    reply = mock.gemini_reply(usage=USED, model=model)
    reply["usageMetadata"] |= usage
    reply["candidates"][0]["groundingMetadata"] = grounding
    client = Server(reply).gemini()
    client.models.generate_content(model=model, contents="Hello")


def step(kind, model=None, sent=2000, written=200):
    return {"type": kind, "model": model, "input_tokens": sent, "output_tokens": written}


def searching(action="search"):
    return {"type": "web_search_call", "action": {"type": action}}


def unpriced_audio():
    chat("gpt-4o-audio-preview", prompt_tokens_details={"audio_tokens": 900})


ANSWERED = step("fallback_message", CLAUDE, *USED)
QUERIES = {"webSearchQueries": ["a", "b", "b", ""]}
HOURLY = {
    "cache_creation_input_tokens": 1000,
    "cache_creation": {"ephemeral_1h_input_tokens": 1000},
}
TWO_SEARCHES = {"server_tool_use": {"web_search_requests": 2}}
# The request, and its cost in millionths of a dollar
WHOLE = {
    "web searches": (lambda: respond(searching(), searching(), searching("open_page")), 23_500),
    "a file search": (lambda: respond({"type": "file_search_call"}), 3500 + 2500),
    "grounding by the query": (lambda: gemini(grounding=QUERIES), 4500 + 2 * 14_000),
    "grounding by the prompt": (lambda: gemini("gemini-2.5-flash", QUERIES), 550 + 35_000),
    "an advisor": (lambda: claude(iterations=[step("advisor_message", OPUS)]), 4500 + 15_000),
    "a model that declined": (lambda: claude(iterations=[step("message", OPUS), ANSWERED]), 19_500),
    "the fallback's own turns": (
        lambda: claude(iterations=[step("message", CLAUDE), ANSWERED]),
        4500,
    ),
    "thinking in the total": (
        lambda: chat(NEON, "http://gateway/v1", total_tokens=3100),
        3000 + 2100 * 15,
    ),
    "audio": (
        lambda: chat("gpt-audio", prompt_tokens_details={"audio_tokens": 900}),
        250 + 900 * 32 + 1000,
    ),
    "audio at Gemini's one rate": (
        lambda: gemini(promptTokensDetails=[{"modality": "AUDIO", "tokenCount": 900}]),
        4500,
    ),
    "an image": (
        lambda: gemini(
            "gemini-2.5-flash-image",
            candidatesTokensDetails=[{"modality": "IMAGE", "tokenCount": 100}],
        ),
        300 + 100 * 30,
    ),
    "an hour's cache": (lambda: claude(**HOURLY), 4500 + 6000),
    "priority on Vertex": (lambda: gemini(trafficType="ON_DEMAND_PRIORITY"), 4500 * 1.8),
    "on demand on Vertex": (lambda: gemini(trafficType="ON_DEMAND"), 4500),
    "kept in the US": (lambda: claude(OPUS, inference_geo="us", **TWO_SEARCHES), 8250 + 20_000),
    "a region of Vertex": (lambda: claude(client="AnthropicVertex"), 4500 * 1.1),
    "an older model there": (lambda: claude("claude-opus-4-1", "AnthropicVertex"), 22_500),
    "OpenAI in Europe": (lambda: chat("gpt-5.4", "https://eu.api.openai.com/v1"), 4000 * 1.1),
    "OpenAI in Japan": (lambda: chat("gpt-5.4", "https://jp.api.openai.com/v1"), 4000 * 1.1),
    "a stated cost": (lambda: chat("new/model", OPENROUTER, cost=0.02), 20_000),
    "a free model": (lambda: chat("openai/gpt-4o", OPENROUTER, cost=0), 0),
    "a gateway's zero": (lambda: chat(cost=0), 3500),
    "a nonsense cost": (lambda: chat(cost=-1), 3500),
    "the user's own key": (
        lambda: chat(cost=0.001, is_byok=True, cost_details={"upstream_inference_cost": 0.02}),
        21_000,
    ),
    "an itemised cost": (lambda: chat("sonar", cost={"total_cost": 0.006}), 6000),
    "ticks": (lambda: chat("grok-3", cost_in_usd_ticks=50_000_000), 5000),
}
# The same, and what the cost leaves out
PARTIAL = {
    "input_audio_tokens": (unpriced_audio, 3500),
    "web_searches": (lambda: chat("gpt-4o-search-preview"), 3500),
    "code_interpreter_calls": (lambda: respond({"type": "code_interpreter_call"}), 3500),
    "maps_groundings": (lambda: gemini(grounding={"groundingChunks": [{"maps": {}}]}), 4500),
    "service_tier=scale": (lambda: chat(tier="scale"), 3500),
    "claude-new tokens": (lambda: claude(iterations=[step("advisor_message", "claude-new")]), 4500),
    f"{OPUS} tokens": (lambda: claude(iterations=[step("message", OPUS, 9, 0), ANSWERED]), 4500),
}


def billed(ask):
    with wakeline.agent("a") as run:
        ask()
    return wakeline.get_trace(run.id)


@pytest.mark.parametrize("name", WHOLE)
def test_the_cost_is_the_providers(name, wakeline_capture):
    ask, millionths = WHOLE[name]
    trace = billed(ask)
    assert (trace.cost, trace.cost_is_partial) == (pytest.approx(millionths / 1e6), False)


@pytest.mark.parametrize("left_out", PARTIAL)
def test_what_has_no_rate_makes_it_partial(left_out, wakeline_capture):
    ask, millionths = PARTIAL[left_out]
    trace = billed(ask)
    assert (trace.cost, trace.cost_is_partial) == (pytest.approx(millionths / 1e6), True)
    assert not trace.usage.is_partial
    assert trace.spans[-1].attributes["wakeline.cost_leaves_out"] == left_out
    assert f"no rate is known for {left_out}" in " ".join(str(trace).split())


def test_it_is_partial_outside_a_run_too(wakeline_capture):
    unpriced_audio()
    trace = wakeline.get_trace(f"{wakeline_capture.spans[0].context.trace_id:032x}")
    assert (trace.run, trace.cost, trace.cost_is_partial) == (None, 0.0035, True)


def test_a_span_processor_reads_that_it_is_partial(tmp_path):
    provider, store = TracerProvider(), str(tmp_path / "spans.db")
    provider.add_span_processor(wakeline.SpanProcessor(store=store))
    tracer = provider.get_tracer("relay")
    model = {"gen_ai.operation.name": "chat", "gen_ai.request.model": GPT}
    model |= {"gen_ai.usage.input_tokens": 1, "gen_ai.usage.output_tokens": 1}
    model |= {"wakeline.cost": 0.5, "wakeline.cost_leaves_out": "web_searches"}
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "a"}
    with tracer.start_as_current_span("a", attributes=agent):
        tracer.start_span("chat", attributes=model).end()
    provider.shutdown()
    wakeline.instrument(store=store)
    trace = wakeline.get_trace("last")
    assert (trace.cost, trace.cost_is_partial) == (0.5, True)


def test_own_rates_are_for_tokens_and_give_way_to_a_stated_cost(wakeline_capture):
    wakeline.instrument(prices={name: {"input": 1, "output": 1} for name in (GPT, "mine")})
    assert billed(lambda: respond(searching())).cost == pytest.approx(0.0011 + 0.01)
    assert billed(lambda: chat(cost=0.5)).cost == 0.5
    unlisted = billed(lambda: respond(searching(), model="mine"))
    assert (unlisted.cost, unlisted.cost_is_partial) == (pytest.approx(0.0011), True)


def test_a_stream_that_falls_back_bills_each_model(wakeline_capture):
    events = mock.message_events(usage=USED, model=OPUS)
    events[-2]["usage"]["iterations"] = [step("message", OPUS), ANSWERED]
    create = Server(Events(events)).anthropic().beta.messages.create
    trace = billed(lambda: list(create(model=OPUS, max_tokens=9, messages=HELLO, stream=True)))
    assert (trace.cost, trace.usage.input, trace.usage.output) == (pytest.approx(0.0195), 3000, 300)


@pytest.mark.parametrize(("strict", "allowed"), [(False, 3), (True, 1)])
def test_what_is_left_out_still_spends_a_budget(strict, allowed, wakeline_capture):
    made = 0
    with (
        pytest.raises(BudgetExceeded),
        wakeline.agent("a", budget=Budget(cost=0.03, strict=strict)),
    ):
        while made < 20:
            unpriced_audio()  # $0.0035, and $0.009 assumed
            made += 1
    assert made == allowed


def test_a_run_is_partial_until_its_stream_ends(wakeline_capture):
    client, told = Server(Events(mock.chat_chunks(usage=USED))).openai(), []
    wakeline.on("run.completed", lambda event: told.append(event.data["cost_is_partial"]))
    with wakeline.agent("a") as run:
        stream = client.chat.completions.create(model=GPT, messages=HELLO, stream=True)
    before = wakeline.inspect(run.id).run
    list(stream)
    after = wakeline.inspect(run.id).run
    assert (told, before.cost, before.cost_is_partial) == ([True], None, True)
    assert (after.cost, after.cost_is_partial) == (0.0035, False)


def spent(stop):
    return float(re.search(r"(\d+) used of", str(stop))[1])


LONG = "abc " * 5000  # 5,000 tokens


def chat_stream(**reply):
    client = Server(Events(mock.chat_chunks(usage=None, **reply))).openai()
    list(client.chat.completions.create(model=GPT, messages=HELLO, stream=True))


def cut_response():
    client = Server(Events(mock.response_events(LONG.replace(" ", "_"))[:-1])).openai()
    list(client.responses.create(model=GPT, input="Hello", stream=True))


def cut_message():
    client = Server(Events(mock.message_events(LONG.replace(" ", "_"))[:-2])).anthropic()
    list(client.messages.create(model=CLAUDE, max_tokens=9, messages=HELLO, stream=True))


def cut_gemini():
    client = Server(Events(mock.gemini_chunks(LONG.replace(" ", "_") + " end")[:-1])).gemini()
    list(client.models.generate_content_stream(model=NEON, contents="Hello"))


def cut_converse():
    events = mock.converse_events(LONG.replace(" ", "_"))[:-1]
    client = Server(mock.AwsEvents(events)).bedrock()
    list(client.converse_stream(modelId=mock.NOVA, messages=[])["stream"])


@pytest.mark.parametrize(
    "ask",
    [
        lambda: chat_stream(text=("a" * 399 + " ") * 50),
        lambda: chat_stream(tool_calls=[("save", {"text": LONG})]),
        cut_response,
        cut_message,
        cut_gemini,
        cut_converse,
    ],
)
def test_a_stream_without_usage_spends_what_it_delivered(ask, wakeline_capture):
    with pytest.raises(BudgetExceeded) as stop, wakeline.agent("a", budget=Budget(tokens=4000)):
        ask()
        ask()
    assert spent(stop.value) == pytest.approx(5000, abs=30)


SILENCE = base64.b64encode(bytes(300_000)).decode()


@pytest.mark.parametrize(
    ("part", "tokens"),
    [
        ({"type": "input_audio", "input_audio": {"format": "wav", "data": SILENCE}}, 1500),
        ({"type": "image_url", "image_url": {"url": f"data:image/png;base64,{SILENCE}"}}, 1500),
        ({"type": "text", "text": "ACGT" * 20_000}, 20_000),
    ],
    ids=["audio", "image", "text"],
)
def test_media_is_not_estimated_as_text(part, tokens, wakeline_capture):
    create = Server(mock.chat_reply(usage=None)).openai().chat.completions.create
    with pytest.raises(BudgetExceeded) as stop, wakeline.agent("a", budget=Budget(tokens=1)):
        for _ in range(2):
            create(model=GPT, max_tokens=1, messages=[{"role": "user", "content": [part]}])
    assert spent(stop.value) == pytest.approx(tokens, abs=20)
