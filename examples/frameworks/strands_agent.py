"""Strands Agents: a budget stops an agent that keeps trying.

Needs `strands-agents[openai]`, and OPENAI_API_KEY or OPENAI_BASE_URL.
"""

from strands import Agent, tool
from strands.models.openai import OpenAIModel

import wakeline

wakeline.instrument()


@tool
def track_order(order_id: str) -> str:
    """Say where an order is."""
    return "The carrier is busy. Try again."


model = OpenAIModel(model_id="gpt-4o-mini")
support = Agent(model, name="support", tools=[track_order], callback_handler=None)

try:
    # It has the agent's name, so the two are one run.
    with wakeline.agent("support", budget=wakeline.Budget(tool_calls=3)):
        print(support("Where is order 1234?"))
except wakeline.BudgetExceeded as stop:
    print(stop)

print(wakeline.get_trace("last").pretty())
