"""Pydantic AI as it comes, with no spans of its own."""

from pydantic_ai import Agent, Tool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.frameworks.scenario import OutOfStock
from tests.support.providers import GPT

tool = Tool


class TellTheModel(AbstractCapability):
    async def on_tool_execute_error(self, ctx, *, error, **_):
        if isinstance(error, OutOfStock):
            return str(error)
        raise error


def agent(name, instructions, tools, model):
    return Agent(
        OpenAIChatModel(GPT, provider=OpenAIProvider(openai_client=model.async_openai())),
        name=name,
        instructions=instructions,
        tools=tools,
        capabilities=[TellTheModel()],
    )


async def run(agent, prompt):
    return (await agent.run(prompt)).output


async def stream(agent, prompt):
    async with agent.run_stream(prompt) as result:
        return "".join([text async for text in result.stream_text(delta=True, debounce_by=None)])


def run_sync(agent, prompt):
    return agent.run_sync(prompt).output


async def hurried(function, model, seconds):
    return await run(agent("support", "", [tool(function, timeout=seconds)], model), "Go")
