"""LangChain's `create_agent`."""

import asyncio
import inspect

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from tests.frameworks.scenario import OutOfStock
from tests.support.providers import GPT, http_of


def tool(function):
    if not inspect.iscoroutinefunction(function):
        return StructuredTool.from_function(function)
    made = StructuredTool.from_function(coroutine=function)
    made.func = lambda **arguments: asyncio.run(function(**arguments))  # for `invoke`
    return made


def chat_model(server, **options):
    return ChatOpenAI(
        model=GPT,
        api_key="test",
        max_retries=0,
        stream_usage=True,
        http_client=server.http_client(http_of("openai"), False),
        http_async_client=server.http_client(http_of("openai"), True),
        **options,
    )


class TellOfStock(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        try:
            return handler(request)
        except OutOfStock as error:
            return ToolMessage(str(error), tool_call_id=request.tool_call["id"])

    async def awrap_tool_call(self, request, handler):
        try:
            return await handler(request)
        except OutOfStock as error:
            return ToolMessage(str(error), tool_call_id=request.tool_call["id"])


def agent(name, instructions, tools, model):
    return create_agent(
        chat_model(model), tools, system_prompt=instructions, middleware=[TellOfStock()], name=name
    )


def asking(prompt):
    return {"messages": [{"role": "user", "content": prompt}]}


async def run(agent, prompt):
    return (await agent.ainvoke(asking(prompt)))["messages"][-1].text


async def stream(agent, prompt):
    async for mode, data in agent.astream(asking(prompt), stream_mode=["messages", "values"]):
        if mode == "values":
            state = data
    return state["messages"][-1].text


def run_sync(agent, prompt):
    return agent.invoke(asking(prompt))["messages"][-1].text


def remembering(agent):
    saved = agent.copy({"checkpointer": InMemorySaver()}).with_config(configurable={"thread_id": 1})
    return lambda prompt: run(saved, prompt)
