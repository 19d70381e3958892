"""One reply costs the same through LiteLLM or a framework as it does directly."""

import asyncio
from functools import partial

import httpx
import litellm
import pytest
import strands
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.genai import types
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from litellm.caching.caching import Cache
from litellm.llms.custom_httpx.http_handler import HTTPHandler
from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import wakeline
from tests.frameworks.drivers import google_adk
from tests.frameworks.scenario import outermost
from tests.providers.apis import drain
from tests.providers.test_bills import spent
from tests.support import providers as mock
from tests.support.providers import CLAUDE, GEMINI, GPT, HELLO, Events, Server
from wakeline import Budget, BudgetExceeded

OPUS = "claude-opus-4-8"  # $5 and $25, and $10 for an hour's cache
OWN_STEP = {"type": "message", "input_tokens": 1000, "output_tokens": 100}
ADVICE = {"type": "advisor_message", "model": CLAUDE, "input_tokens": 2000, "output_tokens": 200}


@pytest.fixture(
    params=[None, ["litellm", "langchain", "pydantic-ai", "openai"]], ids=["all", "some"]
)
def instrumented(request):
    """Without `http`, only the framework's own figures tell of the bill."""
    wakeline.instrument(integrations=request.param)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("at_start", "at_end", "millionths"),
    [
        (
            {
                "cache_creation_input_tokens": 1000,
                "cache_creation": {"ephemeral_1h_input_tokens": 1000},
            },
            {"server_tool_use": {"web_search_requests": 3}},
            7500 + 10_000 + 30_000,
        ),
        ({"inference_geo": "us"}, {}, 7500 * 1.1),
        ({}, {"iterations": [OWN_STEP, ADVICE]}, 7500 + 9000),
    ],
    ids=["cache and searches", "region", "advisor"],
)
def test_claude_through_litellm(at_start, at_end, millionths, streamed, instrumented):
    reply = mock.message_reply(usage=(1000, 100), model=OPUS)
    reply["usage"] |= at_start | at_end
    events = mock.message_events(usage=(1000, 100), model=OPUS)
    events[0]["message"]["usage"] |= at_start
    events[-2]["usage"] |= at_end
    with Server(Events(events) if streamed else reply).listening() as url, wakeline.agent("a"):
        list(
            litellm.completion(
                f"anthropic/{OPUS}", HELLO, stream=streamed, api_base=url, api_key="k"
            )
        )
    run = outermost()
    assert (run.cost, run.cost_is_partial) == (pytest.approx(millionths / 1e6), False)


def test_grounded_gemini_through_litellm(instrumented):
    reply = mock.gemini_reply(usage=(1000, 100), model="gemini-4-neon")
    reply["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["a", "b"]}
    reply["usageMetadata"]["trafficType"] = "ON_DEMAND_FLEX"
    with Server(reply).listening() as url, wakeline.agent("a"):
        litellm.completion("gemini/gemini-4-neon", HELLO, api_base=url, api_key="k")
    assert outermost().cost == pytest.approx(0.0045 / 2 + 2 * 0.014)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("entry", ["anthropic_messages", "agenerate_content"])
async def test_litellms_entry_points_in_a_providers_own_shape(entry, streamed):
    wakeline.instrument(
        prices={CLAUDE: {"input": 1, "output": 2}, GEMINI: {"input": 1, "output": 2}}
    )
    if entry == "anthropic_messages":
        ask = partial(litellm.anthropic_messages, 9, HELLO, f"anthropic/{CLAUDE}", stream=streamed)
        reply = Events(mock.message_events()) if streamed else mock.message_reply()
    else:
        function = (
            litellm.google_genai.agenerate_content_stream if streamed else litellm.agenerate_content
        )
        ask = partial(function, f"gemini/{GEMINI}", [{"role": "user", "parts": [{"text": "Hi"}]}])
        reply = Events(mock.gemini_chunks()) if streamed else mock.gemini_reply()
    server = Server(reply)
    with server.listening() as url, pytest.raises(BudgetExceeded):
        async with wakeline.agent("a", budget=Budget(model_calls=1)):
            for _ in range(2):
                result = await ask(api_base=url, api_key="k")
                assert not streamed or [chunk async for chunk in result]
    run = outermost()
    assert (len(server.requests), run.model_calls) == (1, 1)
    assert (run.cost, run.cost_is_partial) == (pytest.approx(20 / 1e6), False)


@pytest.mark.parametrize("streamed", [False, True])
async def test_litellms_messages_from_its_cache_are_free(streamed, monkeypatch):
    wakeline.instrument()
    monkeypatch.setattr(litellm, "cache", Cache())
    server = Server(Events(mock.message_events()) if streamed else mock.message_reply())
    ask = {"model": f"anthropic/{CLAUDE}", "messages": HELLO, "max_tokens": 9, "stream": streamed}
    with server.listening() as url:
        async with wakeline.agent("a"):
            for _ in range(2):
                reply = await litellm.anthropic_messages(**ask, api_base=url, api_key="k")
                assert not streamed or [chunk async for chunk in reply]
                while not litellm.cache.cache.cache_dict:  # it is written in a task
                    await asyncio.sleep(0.01)
    assert (len(server.requests), outermost().cost) == (1, pytest.approx(105 / 1e6))


async def test_a_stop_leaves_litellms_router_of_messages_at_once():
    wakeline.instrument()
    server = Server(mock.message_reply())
    with server.listening() as url, pytest.raises(BudgetExceeded):
        where = {"model": f"anthropic/{CLAUDE}", "api_base": url, "api_key": "k"}
        router = litellm.Router([{"model_name": "m", "litellm_params": where}], num_retries=2)
        async with wakeline.agent("a", budget=Budget(model_calls=1)):
            for _ in range(2):
                await router.aanthropic_messages(model="m", messages=HELLO, max_tokens=9)
    assert (len(server.requests), outermost().cost) == (1, pytest.approx(105 / 1e6))


def test_what_litellm_sends_from_rust_is_gated_and_not_free():
    wakeline.instrument()
    server = Server({"pages": [], "model": "mistral-ocr-latest", "usage_info": {}})
    scan = {"type": "image_url", "image_url": "data:image/png;base64,AAAA"}
    run = wakeline.agent("a", budget=Budget(model_calls=1))
    with server.listening() as url, pytest.raises(BudgetExceeded), run:
        for _ in range(2):
            litellm.ocr("mistral/mistral-ocr-latest", scan, api_base=url, api_key="k")
    assert (len(server.requests), outermost().cost_is_partial) == (1, True)


@pytest.mark.parametrize(("location", "times"), [("global", 1), ("us-east5", 1.1)])
def test_a_region_that_litellm_makes_the_address_from(location, times, monkeypatch):
    wakeline.instrument()
    signed_in = "litellm.llms.vertex_ai.vertex_llm_base.VertexBase.get_access_token"
    monkeypatch.setattr(signed_in, lambda *_, **__: ("token", "project"))
    server = Server(mock.message_reply(usage=(1000, 100), model=OPUS))
    client = HTTPHandler(client=server.http_client(httpx))
    with wakeline.agent("a"):
        litellm.completion(f"vertex_ai/{OPUS}", HELLO, vertex_location=location, client=client)
    assert outermost().cost == pytest.approx(0.0075 * times)


def test_a_stated_cost_through_litellm(instrumented):
    reply = mock.chat_reply()
    reply["usage"]["cost"] = 0.25
    with Server(reply).listening() as url, wakeline.agent("a"):
        litellm.completion("openrouter/openai/gpt-4o", HELLO, api_base=url, api_key="k")
    assert outermost().cost == 0.25


@pytest.mark.parametrize("route", ["openai/text-embedding-3-small", "voyage/voyage-3"])
async def test_the_part_of_a_batch_that_the_cache_lacks_is_billed(route, instrumented, monkeypatch):
    monkeypatch.setattr(litellm, "cache", Cache())
    server = Server(mock.embeddings_reply(8), mock.embeddings_reply(30))
    with server.listening() as url:
        await litellm.aembedding(route, input=["held"], api_base=url, api_key="k")
        while not litellm.cache.cache.cache_dict:  # it is written in a task
            await asyncio.sleep(0)
        async with wakeline.agent("a"):
            await litellm.aembedding(route, input=["held", "new"], api_base=url, api_key="k")
    assert server.bodies[-1]["input"] == ["new"]
    assert (outermost().usage.input, outermost().model_calls) == (30, 1)


class Listener(BaseChatModel):
    """A model that no patched client backs."""

    model: str = "gpt-audio"
    says: str = "Hi"
    reports: bool = True
    _llm_type = "listener"

    def _generate(self, *_, **__):
        raise NotImplementedError

    def _stream(self, *_, **__):
        usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
        usage = usage | {"input_token_details": {"audio": 900}} if self.reports else None
        chunk = AIMessageChunk(self.says, usage_metadata=usage, chunk_position="last")
        yield ChatGenerationChunk(message=chunk)


async def read(model, how):
    if how == "stream":
        return await drain(model.stream("Hello"))
    if how == "events":
        stream = model.stream_events("Hello", version="v3")
        return stream, stream.output
    return await (await model.astream_events("Hello", version="v3")).output


needs_events = pytest.mark.skipif(not hasattr(BaseChatModel, "_iter_v2_events"), reason="too old")
each_way = pytest.mark.parametrize(
    "how", ["stream", *(pytest.param(how, marks=needs_events) for how in ("events", "aevents"))]
)


@each_way
async def test_langchain_gates_and_bills_each_way_to_stream(how, instrumented):
    with pytest.raises(BudgetExceeded), wakeline.agent("a", budget=Budget(model_calls=1)):
        _held = await read(Listener(), how)
        await read(Listener(), how)
    run = outermost()
    assert (run.cost, run.cost_is_partial) == (pytest.approx((250 + 900 * 32 + 1000) / 1e6), False)


@each_way
async def test_langchains_stream_without_usage_spends_its_text(how, instrumented):
    with pytest.raises(BudgetExceeded) as stop, wakeline.agent("a", budget=Budget(tokens=4000)):
        for _ in range(2):
            await read(Listener(says="abc " * 5000, reports=False), how)
    assert spent(stop.value) == pytest.approx(5000, abs=20)


LONG = "abc " * 5000


class SilentStrands(strands.models.Model):
    structured_output = update_config = None

    def get_config(self):
        return {"model_id": GPT}

    async def stream(self, *_, **__):
        for event in mock.converse_events(LONG):
            if "metadata" not in event:
                yield event


class SilentAdk(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        for half in LONG[:10_000], LONG[10_000:]:
            yield LlmResponse(content=types.ModelContent(half), partial=True)
        zeros = {"prompt_token_count": 0, "candidates_token_count": 0}
        yield LlmResponse(content=types.ModelContent(LONG), usage_metadata=zeros)


class SilentPydantic(FunctionModel):
    async def request(self, *_):
        return ModelResponse([TextPart(LONG)], model_name=GPT)


@pytest.mark.parametrize(
    "ask",
    [
        lambda: strands.Agent(SilentStrands(), callback_handler=None).invoke_async("Hello"),
        lambda: google_adk.run(LlmAgent(name="b", model=SilentAdk(model=GEMINI)), "Hello"),
        lambda: Agent(SilentPydantic(print, model_name=GPT)).run("Hello"),
    ],
    ids=["strands", "google_adk", "pydantic_ai"],
)
async def test_a_frameworks_reply_without_usage_spends_its_text(ask):
    wakeline.instrument()
    with pytest.raises(BudgetExceeded) as stop:
        async with wakeline.agent("a", budget=Budget(tokens=4000)):
            for _ in range(2):
                await ask()
    assert spent(stop.value) == pytest.approx(5000, abs=20)
    assert outermost().cost_is_partial


def answering(text, sent, patched=False):
    if patched:
        client = Server(mock.chat_reply(text, usage=(sent, 0))).async_openai()
        return OpenAIChatModel(GPT, provider=OpenAIProvider(openai_client=client))
    usage = RequestUsage(input_tokens=sent, output_tokens=0)
    return FunctionModel(lambda *_: ModelResponse([TextPart(text)], usage=usage), model_name=GPT)


def is_bad(reply: ModelResponse) -> bool:
    return reply.text == "bad"


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("second", [False, True])
async def test_a_reply_that_a_fallback_rejects_is_paid_for(first, second):
    wakeline.instrument()
    models = answering("bad", 100, first), answering("good", 900, second)
    await Agent(FallbackModel(*models, fallback_on=is_bad), name="a").run("Hello")
    run = outermost()
    assert (run.usage.input, run.model_calls, run.cost_is_partial) == (1000, 2, False)
    assert run.cost == pytest.approx(0.0025)


async def test_the_fallback_after_a_rejected_reply_passes_the_gates():
    wakeline.instrument()
    model = FallbackModel(answering("bad", 100), answering("good", 900), fallback_on=is_bad)
    with pytest.raises(BudgetExceeded), wakeline.agent("a", budget=Budget(model_calls=1)):
        await Agent(model, name="a").run("Hello")
    assert (outermost().usage.input, outermost().model_calls) == (100, 1)
