"""The OpenAI Agents SDK on the Responses API, its default."""

import asyncio

import agents

from tests.support.providers import GPT

agents.set_trace_processors([])  # the default one uploads to OpenAI

tool = agents.function_tool


def agent(name, instructions, tools, model, api=agents.OpenAIResponsesModel, **options):
    backed = api(GPT, model.async_openai())
    # Left alone, the SDK makes up a cache key for each run, and no two requests are the same.
    settings = agents.ModelSettings(include_usage=True, extra_args={"prompt_cache_key": "shop"})
    return agents.Agent(
        name,
        instructions=instructions,
        tools=list(tools),
        model=backed,
        model_settings=settings,
        **options,
    )


async def run(agent, prompt, **options):
    return (await agents.Runner.run(agent, prompt, **options)).final_output


async def stream(agent, prompt, **options):
    result = agents.Runner.run_streamed(agent, prompt, **options)
    async for _ in result.stream_events():
        pass
    return result.final_output


def run_sync(agent, prompt, **options):
    with asyncio.Runner():  # the SDK would leave a loop of its own open
        return agents.Runner.run_sync(agent, prompt, **options).final_output


def remembering(agent):
    session = agents.SQLiteSession("visit")
    return lambda prompt: run(agent, prompt, session=session)


async def hurried(function, model, seconds):
    async def refund(order: str, amount: int) -> str:  # only an async tool can have a timeout
        return await asyncio.to_thread(function, order, amount)

    return await run(agent("support", "", [tool(refund, timeout=seconds)], model), "Go")
