"""smolagents: an agent works within a budget.

Needs `smolagents[openai]`, and OPENAI_API_KEY or OPENAI_BASE_URL.
"""

from smolagents import LogLevel, OpenAIModel, ToolCallingAgent, tool

import wakeline

wakeline.instrument()


@tool
def track_order(order_id: str) -> str:
    """Say where an order is.

    Args:
        order_id: The number of the order.
    """
    return "The carrier's answer is that it arrives on Friday."


model = OpenAIModel("gpt-4o-mini")
support = ToolCallingAgent([track_order], model, name="support", verbosity_level=LogLevel.OFF)

# It has the agent's name, so the two are one run.
with wakeline.agent("support", budget=wakeline.Budget(cost=0.05)):
    print(support.run("When does order 1234 arrive?"))

print(wakeline.get_trace("last").pretty())
