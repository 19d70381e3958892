"""Strands Agents, which always streams from the provider."""

import strands
from strands.models.openai import OpenAIModel
from strands.multiagent import GraphBuilder

from tests.support.providers import GPT

tool = strands.tool


def agent(name, instructions, tools, model):
    return strands.Agent(
        OpenAIModel(client=model.async_openai(), model_id=GPT),
        name=name,
        system_prompt=instructions,
        tools=tools,
        callback_handler=None,
    )


async def run(agent, prompt):
    return str(await agent.invoke_async(prompt)).strip()


async def stream(agent, prompt):
    return "".join([event.get("data", "") async for event in agent.stream_async(prompt)])


def run_sync(agent, prompt):
    return str(agent(prompt)).strip()


async def hurried(function, model, seconds):
    graph = GraphBuilder().set_node_timeout(seconds).set_execution_timeout(seconds)
    graph.add_node(agent("support", "", [tool(function)], model), "support")
    return str((await graph.build().invoke_async("Go")).results["support"].result).strip()
