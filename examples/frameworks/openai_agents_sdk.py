"""The OpenAI Agents SDK: a budget around an agent, and a refund that has to be approved.

Needs `openai-agents`, and OPENAI_API_KEY or OPENAI_BASE_URL.
"""

import agents

import wakeline

wakeline.instrument()
wakeline.configure_tool("refund", approval=True, risk="irreversible")

agents.set_default_openai_api("chat_completions")  # local servers may have no Responses API
agents.set_tracing_disabled(True)  # the SDK's own upload to OpenAI; wakeline needs none of it


@agents.function_tool
def refund(order_id: str) -> str:
    """Pay an order back."""
    return f"Order {order_id} is refunded."


support = agents.Agent("support", instructions="Be brief.", model="gpt-4o-mini", tools=[refund])


# It has the agent's name, so the two are one run.
@wakeline.agent("support", budget=wakeline.Budget(cost=0.05))
def serve(question: str) -> str:
    return agents.Runner.run_sync(support, question).final_output


question = "Please refund order 1234."
try:
    print(serve(question))
except wakeline.ApprovalRequired as stop:
    wakeline.approve(stop.approval_id, by="example")  # or `wakeline approve`, from anywhere
    with wakeline.context(run_id=stop.run_id):
        print(serve(question))

print(wakeline.get_trace("last").pretty())
