"""Pydantic AI: one line traces it, and a tool gets an approval by its name.

Needs `pydantic-ai-slim[openai]`, and OPENAI_API_KEY or OPENAI_BASE_URL.
"""

from pydantic_ai import Agent

import wakeline

wakeline.instrument()
wakeline.configure_tool("refund", approval=True, risk="irreversible")

support = Agent("openai-chat:gpt-4o-mini", name="support", instructions="Be brief.")


@support.tool_plain
def refund(order_id: str) -> str:
    """Pay an order back."""
    return f"Order {order_id} is refunded."


question = "Please refund order 1234."
try:
    print(support.run_sync(question).output)
except wakeline.ApprovalRequired as stop:
    wakeline.approve(stop.approval_id, by="example")  # or `wakeline approve`, from anywhere
    with wakeline.context(run_id=stop.run_id):
        print(support.run_sync(question).output)

print(wakeline.get_trace("last").pretty())
