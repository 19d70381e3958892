"""A LangGraph graph built by hand, on the Responses API, whose tool node swallows every error."""

from langchain_core.messages import SystemMessage
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from tests.frameworks.drivers.langchain import chat_model, remembering, run, run_sync, stream, tool

__all__ = ["agent", "hurried", "remembering", "run", "run_sync", "stream", "tool"]


def agent(name, instructions, tools, model, timeout=None, **options):
    think = (
        RunnableLambda(lambda state: [SystemMessage(instructions), *state["messages"]])
        | chat_model(model, use_responses_api=True).bind_tools(tools)
        # The mock's replies share one id, and LangGraph would keep only the last.
        | (lambda reply: {"messages": [reply.model_copy(update={"id": None})]})
    )
    limit = {"timeout": timeout} if timeout else {}  # older releases have none
    graph = StateGraph(MessagesState)
    graph.add_node("think", think).add_node(
        "tools", ToolNode(tools, handle_tool_errors=True), **limit
    )
    graph.add_edge(START, "think").add_edge("tools", "think")
    graph.add_conditional_edges("think", tools_condition)
    return graph.compile(name=name, **options)


async def hurried(function, model, seconds):
    from langgraph.types import TimeoutPolicy

    timeout = TimeoutPolicy(run_timeout=seconds, idle_timeout=seconds)
    return await run(agent("support", "", [tool(function)], model, timeout), "Go")
