"""LlamaIndex: an agent's run, with its tools and its cost.

Needs `llama-index-core` and `llama-index-llms-openai`, and OPENAI_API_KEY or OPENAI_BASE_URL.
"""

import asyncio
import os

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI

import wakeline

# The agent streams, and OpenAI reports a stream's usage only when it is asked to.
wakeline.instrument(stream_usage=True)


def track_order(order_id: str) -> str:
    """Say where an order is."""
    return f"Order {order_id} arrives on Friday."


async def main() -> None:
    llm = OpenAI("gpt-4o-mini", api_base=os.environ.get("OPENAI_BASE_URL"))
    support = FunctionAgent(name="support", tools=[track_order], llm=llm)
    print(await support.run("Where is order 1234?"))


asyncio.run(main())
print(wakeline.get_trace("last").pretty())
