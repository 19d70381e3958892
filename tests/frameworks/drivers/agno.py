"""Agno, which returns from a run that has failed."""

import agno.tools
from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.models.openai import OpenAIChat
from agno.run.agent import RunOutput

from tests.frameworks.scenario import blocking
from tests.support.providers import GPT

tool = agno.tools.tool


class Failed(Exception):
    """Without its integration, Agno reports a stop this way too."""


def chat_model(server, **options):
    return OpenAIChat(GPT, client=server.openai(), async_client=server.async_openai(), **options)


def agent(name, instructions, tools, model):
    return Agent(name=name, model=chat_model(model), instructions=instructions, tools=tools)


def answer(output):
    if output.status == "ERROR":
        raise Failed(output.content)
    return output.content


async def run(agent, prompt):
    return answer(await agent.arun(prompt))


async def stream(agent, prompt):
    events = [each async for each in agent.arun(prompt, stream=True, yield_run_output=True)]
    assert isinstance(events[-1], RunOutput)
    return answer(events[-1])


def run_sync(agent, prompt):
    agent.tools = [each.model_copy() for each in agent.tools]
    for each in agent.tools:  # `run` refuses an async tool
        each.entrypoint = blocking(each.entrypoint)
    return answer(agent.run(prompt))


def remembering(agent):
    agent.db, agent.session_id, agent.add_history_to_context = InMemoryDb(), "visit", True
    return lambda prompt: run(agent, prompt)
