"""LangGraph: an agent inside a graph, and an interrupt that shows as one blocked, continued run.

Needs `langchain` and `langchain-openai`, and OPENAI_API_KEY or OPENAI_BASE_URL.
"""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import wakeline

wakeline.instrument()


def lookup_order(order_id: str) -> str:
    """Find out where an order is."""
    return f"Order {order_id} was shipped on Monday."


def review(state: MessagesState) -> None:
    print("The reviewer says:", interrupt(state["messages"][-1].text))


support = create_agent(ChatOpenAI(model="gpt-4o-mini"), [lookup_order], name="support")
graph = (
    StateGraph(MessagesState)
    .add_sequence([("draft", support), ("review", review)])
    .add_edge(START, "draft")
    .compile(checkpointer=InMemorySaver(), name="reply")
)

thread = {"configurable": {"thread_id": "ticket-7"}}
graph.invoke({"messages": [("user", "Where is order 1234?")]}, thread)
print("Waiting for review:", wakeline.inspect("last").run.status)

graph.invoke(Command(resume="send it"), thread)
print(wakeline.get_trace("last").pretty())
