"""The OpenAI Agents SDK and LangGraph on a real model, against their own count of tokens."""

import pytest

import wakeline
from tests.support import offline

offline.switch_off()

import agents  # noqa: E402
import openai  # noqa: E402
from langchain.agents import create_agent  # noqa: E402
from langchain_openai import ChatOpenAI  # noqa: E402

agents.set_trace_processors([])  # the default one uploads to OpenAI

QUESTION = "What is the weather in Paris?"
MAX_TOKENS = 60


async def ask_agents_sdk(server, tool, streamed):
    client = openai.AsyncOpenAI(base_url=server.openai_url, api_key="none")
    agent = agents.Agent(
        "forecaster",
        model=agents.OpenAIChatCompletionsModel(server.model, client),
        model_settings=agents.ModelSettings(max_tokens=MAX_TOKENS, include_usage=True),
        tools=[agents.function_tool(tool)],
    )
    async with client:
        if streamed:
            result = agents.Runner.run_streamed(agent, QUESTION)
            async for _ in result.stream_events():
                pass
        else:
            result = await agents.Runner.run(agent, QUESTION)
    usage = result.context_wrapper.usage
    return usage.input_tokens, usage.output_tokens


async def ask_langgraph(server, tool, streamed):
    async with openai.DefaultAsyncHttpxClient() as http:
        model = ChatOpenAI(
            model=server.model,
            base_url=server.openai_url,
            api_key="none",
            max_tokens=MAX_TOKENS,
            streaming=streamed,
            stream_usage=True,
            http_async_client=http,
        )
        graph = create_agent(model, [tool], name="forecaster")
        state = await graph.ainvoke({"messages": [("user", QUESTION)]})
    usages = [message.usage_metadata for message in state["messages"] if message.type == "ai"]
    return tuple(sum(usage[side] for usage in usages) for side in ("input_tokens", "output_tokens"))


@pytest.fixture(params=[ask_agents_sdk, ask_langgraph])
def ask(request, model_server):
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        ask.cities.append(city)
        return "Sunny, 21 degrees."

    def ask(streamed=False):
        return request.param(model_server, get_weather, streamed)

    ask.cities = []
    wakeline.instrument(prices={model_server.model: {"input": 1.0, "output": 2.0}})
    yield ask
    assert not offline.refused


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_run_has_the_tokens_that_the_framework_and_the_server_count(
    ask, model_server, streamed
):
    _, written_before = model_server.tokens()
    read, written = await ask(streamed)

    (run,) = wakeline.list_runs()
    assert (run.agent, run.status) == ("forecaster", "completed")
    assert (run.model_calls, run.tool_calls, len(ask.cities)) == (2, 1, 1)
    assert (run.usage.input, run.usage.output) == (read, written)
    assert written == model_server.tokens()[1] - written_before
    assert run.cost == pytest.approx((read + 2 * written) / 1e6)


async def test_an_approved_call_runs_once(ask):
    wakeline.configure_tool("get_weather", approval=True)
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        await ask()
    assert ask.cities == []

    request = wakeline.approve(stop.value.approval_id)
    with wakeline.context(run_id=stop.value.run_id):
        await ask()
    assert ask.cities == [request.arguments["city"]]
    assert wakeline.inspect(stop.value.run_id).run.status == "completed"
