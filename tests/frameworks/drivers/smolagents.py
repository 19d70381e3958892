"""smolagents' `ToolCallingAgent`, which is synchronous throughout."""

import asyncio
import functools
import inspect

import smolagents

from tests.frameworks.scenario import blocking
from tests.support.providers import GPT

TOOLS_BLOCK = True


def tool(function):
    """`smolagents.tool` wants each argument described in the docstring."""

    @functools.wraps(function)
    def described(**arguments):
        return blocking(function)(**arguments)

    described.__signature__ = inspect.signature(function)
    if inspect.iscoroutinefunction(function):
        del described.__wrapped__  # it reads the source, and refuses an `async def`
    names = described.__signature__.parameters
    described.__doc__ += "\n\nArgs:" + "".join(f"\n    {name}: The {name}." for name in names)
    return smolagents.tool(described)


def chat_model(server):
    model = smolagents.OpenAIModel(GPT, api_key="test")
    model.client = server.openai()
    return model


def agent(name, instructions, tools, model):
    return smolagents.ToolCallingAgent(
        tools, chat_model(model), name=name, instructions=instructions, verbosity_level=-1
    )


async def run(agent, prompt):
    return await asyncio.to_thread(run_sync, agent, prompt)


async def stream(agent, prompt):
    agent.stream_outputs = True
    return (await asyncio.to_thread(list, agent.run(prompt, stream=True)))[-1].output


def run_sync(agent, prompt):
    return agent.run(prompt)


def remembering(agent):
    return lambda prompt: asyncio.to_thread(agent.run, prompt, reset=False)
