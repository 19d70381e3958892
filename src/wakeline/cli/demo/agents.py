"""A shop's help desk: a router that hands off to a support agent with tools and a guardrail."""

import inspect
import json
import re
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from openai import DefaultHttpxClient, OpenAI
from openai.types.chat import (
    ChatCompletionFunctionToolParam,
    ChatCompletionMessage,
    ChatCompletionMessageParam,
)
from pydantic import TypeAdapter

import wakeline
from wakeline.cli.demo.scripted_model import scripted_model

Tool = Callable[..., str]


@wakeline.guardrail
def no_card_numbers(text: str) -> bool:
    return not re.search(r"(?:\d[ -]?){13,19}", text)


@wakeline.tool
def lookup_order(order_id: str) -> str:
    """Look up an order and its payments."""
    return f"Order {order_id} is one kettle at $120, and it was charged twice."


@wakeline.tool(risk="irreversible", approval=wakeline.Approval(when=lambda a: a["amount"] > 100))
def refund(order_id: str, amount: float) -> str:
    """Pay money back to the customer."""
    return f"I have refunded ${amount:.2f} for order {order_id}."


@wakeline.tool
def track_parcel(parcel_id: str) -> str:
    """Ask the carrier where a parcel is."""
    return "The carrier did not answer. Try again."


def transfer_to_support() -> str:
    """Hand the customer to the support agent, which deals with orders, refunds and parcels."""
    return "support"


SUPPORT_TOOLS: dict[str, Tool] = {t.__name__: t for t in (lookup_order, refund, track_parcel)}


@dataclass
class HelpDesk:
    client: OpenAI
    model: str

    @wakeline.agent("router")
    def route(self, question: str) -> str:
        messages = _opening("Route the customer to the right agent.", question)
        answer = self._ask(messages, [transfer_to_support])
        if not answer.tool_calls:
            return answer.content or ""
        with wakeline.handoff(transfer_to_support(), reason="order question"):
            return self.support(question)

    # The loop has no end of its own: the budget is what stops a model that never gives up.
    @wakeline.agent("support", budget=wakeline.Budget(cost=0.50, tool_calls=3))
    def support(self, question: str) -> str:
        if not no_card_numbers(question):
            return "Please never send us a card number."
        messages = _opening("You help a shop's customers. Use the tools, then answer.", question)
        while (answer := self._ask(messages, list(SUPPORT_TOOLS.values()))).tool_calls:
            messages.append(answer.to_dict())  # type: ignore[arg-type]
            for call in answer.tool_calls:
                if call.type == "function":
                    result = _use(call.function.name, call.function.arguments)
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return answer.content or ""

    def _ask(
        self, messages: list[ChatCompletionMessageParam], tools: list[Tool]
    ) -> ChatCompletionMessage:
        completion = self.client.chat.completions.create(
            model=self.model,
            messages=messages,
            tools=[_definition(tool) for tool in tools],
            max_completion_tokens=1000,
        )
        return completion.choices[0].message


@contextmanager
def scripted_client(*, latency: float, busy: Container[int]) -> Iterator[OpenAI]:
    with scripted_model(latency=latency, busy=busy) as url:
        no_proxy = DefaultHttpxClient(trust_env=False)
        with OpenAI(base_url=url, api_key="none", http_client=no_proxy) as client:
            yield client


def _opening(instructions: str, question: str) -> list[ChatCompletionMessageParam]:
    return [{"role": "system", "content": instructions}, {"role": "user", "content": question}]


def _definition(tool: Tool) -> ChatCompletionFunctionToolParam:
    return {
        "type": "function",
        "function": {
            "name": tool.__name__,
            "description": inspect.getdoc(tool) or "",
            "parameters": TypeAdapter(inspect.unwrap(tool)).json_schema(),
        },
    }


def _use(name: str, arguments: str) -> str:
    try:
        return SUPPORT_TOOLS[name](**json.loads(arguments))
    except (KeyError, TypeError, ValueError, wakeline.ApprovalDenied) as error:
        return f"That call failed: {error!r}"
