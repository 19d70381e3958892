"""Agno: a refund is denied, the model is told so, and the agent goes on.

Needs `agno` and `openai`, and OPENAI_API_KEY or OPENAI_BASE_URL.
"""

from agno.agent import Agent
from agno.models.openai import OpenAIChat

import wakeline

wakeline.instrument(approver=lambda request: request.arguments["amount"] <= 100)
wakeline.configure_tool("refund", approval=True)


def track_order(order_id: str) -> str:
    """Say where an order is."""
    return f"Order {order_id} arrives on Friday."


def refund(order_id: str, amount: float) -> str:
    """Pay an order back."""
    return f"${amount} of order {order_id} is refunded."


model = OpenAIChat("gpt-4o-mini")
support = Agent(name="support", model=model, tools=[track_order, refund], telemetry=False)

print(support.run("Track order 1234, and refund its $900.", user_id="customer-7").content)
print(wakeline.get_trace("last").pretty())
