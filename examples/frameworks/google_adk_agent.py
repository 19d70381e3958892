"""Google ADK: a runner's session and user become the run's conversation and user.

Needs `google-adk` and `litellm`, and OPENAI_API_KEY or OPENAI_BASE_URL.
"""

from google.adk.agents import LlmAgent
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai import types

import wakeline

wakeline.instrument()


def track_order(order_id: str) -> str:
    """Say where an order is."""
    return f"Order {order_id} arrives tomorrow."


support = LlmAgent(name="support", model=LiteLlm("openai/gpt-4o-mini"), tools=[track_order])
runner = Runner(
    app_name="shop",
    agent=support,
    session_service=InMemorySessionService(),
    auto_create_session=True,
)

question = types.UserContent("Where is order 1234?")
for event in runner.run(user_id="user-7", session_id="visit-1", new_message=question):
    if event.is_final_response():
        print(event.content.parts[0].text)

print(wakeline.get_trace("last").pretty())
