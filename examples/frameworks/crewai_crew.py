"""CrewAI: a crew waits for a person before it refunds an order.

Needs `crewai`, and OPENAI_API_KEY or OPENAI_BASE_URL.
"""

from crewai import Agent, Crew, Task
from crewai.tools import tool

import wakeline

wakeline.instrument()
wakeline.configure_tool("refund", approval=True)


@tool
def refund(order_id: str) -> str:
    """Pay an order back."""
    return f"Order {order_id} is refunded."


support = Agent(
    role="support",
    goal="Help the customer.",
    backstory="You work at a shop's help desk.",
    tools=[refund],
    llm="openai/gpt-4o-mini",
)
task = Task(description="Refund order 1234.", expected_output="One sentence.", agent=support)
crew = Crew(name="help desk", agents=[support], tasks=[task])

try:
    print(crew.kickoff())
except wakeline.ApprovalRequired as stop:
    print(stop)
    wakeline.approve(stop.approval_id)  # a person would, from any process
    with wakeline.context(run_id=stop.run_id):
        print(crew.kickoff())

print(wakeline.get_trace("last").pretty())
