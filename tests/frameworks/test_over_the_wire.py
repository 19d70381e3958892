"""A framework's view of a request, and the wire's, are one call."""

import httpx
import litellm
import pytest
from langchain_core.language_models import SimpleChatModel

import wakeline
from tests.support.providers import (
    GEMINI,
    HELLO,
    Events,
    Server,
    chat_reply,
    failure,
    gemini_chunks,
)

LLAMA = "llama-3.3-70b-versatile"


def billed(run):
    found = wakeline.inspect(run.id).run
    used = found.usage.input, found.usage.output
    return found.model_calls, used, found.cost_is_partial, found.cost


def test_a_langchain_model_on_plain_http_is_one_call_with_its_retries():
    client = Server(failure(500), chat_reply(model=LLAMA)).http_client(httpx)

    class Retrying(SimpleChatModel):
        _llm_type = "retrying"

        def _get_ls_params(self, **_):
            return {"ls_provider": "groq", "ls_model_name": LLAMA}

        def _call(self, *_, **__):
            for _ in range(2):
                asked = {"model": LLAMA, "messages": HELLO}
                response = client.post("https://gateway.test/v1/chat/completions", json=asked)
            return response.json()["choices"][0]["message"]["content"]

    wakeline.instrument()
    with wakeline.agent("a", budget=wakeline.Budget(model_calls=1)) as run:
        assert Retrying().invoke("Hello").content == "Hi there"
    assert billed(run) == (1, (10, 5), False, pytest.approx(9.85e-6))


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_stream_that_litellm_sends_on_its_first_read_is_one_call(is_async):
    wakeline.instrument()
    with Server(Events(gemini_chunks())).listening() as url, wakeline.agent("a") as run:
        asked = {"model": f"gemini/{GEMINI}", "messages": HELLO, "api_base": url, "stream": True}
        if is_async:
            assert [chunk async for chunk in await litellm.acompletion(**asked)]
        else:
            assert list(litellm.completion(**asked))
    assert billed(run)[:3] == (1, (10, 5), False)
