"""LlamaIndex's `FunctionAgent`."""

import asyncio

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.memory import Memory
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context
from llama_index.llms.openai import OpenAI

from tests.support.providers import GPT

tool = FunctionTool.from_defaults


def chat_model(server):
    return OpenAI(
        GPT,
        api_key="test",
        max_retries=0,
        openai_client=server.openai(),
        async_openai_client=server.async_openai(),
        additional_kwargs={"stream_options": {"include_usage": True}},
    )


def agent(name, instructions, tools, model):
    return FunctionAgent(name=name, system_prompt=instructions, tools=tools, llm=chat_model(model))


async def run(agent, prompt):
    agent.streaming = False
    return str(await agent.run(prompt))


async def stream(agent, prompt):
    handler = agent.run(prompt)
    try:
        async for _ in handler.stream_events():
            pass
    except asyncio.CancelledError:
        await handler.cancel_run()  # the run is a task of its own
        raise
    return str(await handler)


def run_sync(agent, prompt):
    return asyncio.run(run(agent, prompt))


def remembering(agent):
    kept = {"ctx": Context(agent), "memory": Memory.from_defaults()}

    async def say(prompt):
        return str(await agent.run(prompt, **kept))

    return say


async def hurried(function, model, seconds):
    support = FunctionAgent(tools=[tool(function)], llm=chat_model(model), timeout=seconds)
    return await run(support, "Go")
