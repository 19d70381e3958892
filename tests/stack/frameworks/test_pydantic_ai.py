"""Pydantic AI on a real model."""

from typing import Literal

import pytest
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import wakeline

QUESTION = "What is the weather in Paris?"


@pytest.fixture
def forecaster(model_server):
    provider = OpenAIProvider(base_url=model_server.openai_url, api_key="none")
    agent = Agent(
        OpenAIChatModel(model_server.model, provider=provider),
        name="forecaster",
        model_settings={"max_tokens": 60},
    )

    @agent.tool_plain
    def weather(city: Literal["Paris", "Oslo"]) -> str:
        """Get the weather in a city."""
        return f"It is sunny in {city}."

    return agent


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_totals_are_the_frameworks_and_the_servers(forecaster, model_server, streamed):
    wakeline.instrument(prices={model_server.model: {"input": 1.0, "output": 2.0}})
    forecaster.instrument = streamed  # once with its own spans, and once without

    async def read(context, events):
        async for _ in events:
            pass

    _, written_before = model_server.tokens()
    result = await forecaster.run(QUESTION, event_stream_handler=read if streamed else None)

    seen, usage = wakeline.inspect("last"), result.usage
    assert [each.kind for each in seen.executions] == ["model", "tool", "model"]
    assert (seen.run.usage.input, seen.run.usage.output) == (
        usage.input_tokens,
        usage.output_tokens,
    )
    assert seen.run.usage.output == model_server.tokens()[1] - written_before
    assert seen.run.cost == pytest.approx((usage.input_tokens + 2 * usage.output_tokens) / 1e6)


async def test_an_approval_blocks_it_and_it_is_continued(forecaster):
    wakeline.instrument()
    wakeline.configure_tool("weather", approval=True)
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        await forecaster.run(QUESTION)
    wakeline.approve(stop.value.approval_id)
    with wakeline.context(run_id=stop.value.run_id):
        await forecaster.run(QUESTION)
    run = wakeline.inspect(stop.value.run_id).run
    assert (run.status, run.attempts, run.tool_calls) == ("completed", 2, 1)
