"""Hand-decorated code. Every framework must look like this to wakeline.

A driver has these five functions, uses its framework as the framework's own docs do, and takes
its provider client from `model`. Only this one mentions wakeline.
"""

import asyncio
import inspect
import json

import wakeline
from tests.frameworks.scenario import OutOfStock
from tests.support.providers import GPT


def tool(function):
    """The framework's tool decorator. `function` may be sync or async."""
    return function


def agent(name, instructions, tools, model):
    """`OutOfStock` from a tool, and `ApprovalDenied`, must reach the model as a tool's result."""
    return name, instructions, {each.__name__: _traced(each) for each in tools}, model


async def run(agent, prompt):
    """Returns the final text."""
    return await _converse(agent, prompt, _whole)


async def stream(agent, prompt):
    """The same through the framework's streaming call, read to its end."""
    return await _converse(agent, prompt, _streamed)


def run_sync(agent, prompt):
    """The same through the framework's blocking call."""
    return asyncio.run(run(agent, prompt))


def _traced(function):
    return function if hasattr(function, "__wrapped__") else wakeline.tool(function)


async def _converse(agent, prompt, ask):
    name, instructions, tools, model = agent
    messages = [{"role": "system", "content": instructions}, {"role": "user", "content": prompt}]
    async with wakeline.agent(name):
        while True:
            reply = await ask(model.async_openai().chat.completions, messages)
            if not reply.tool_calls:
                return reply.content
            calls = [call.model_dump(exclude_none=True) for call in reply.tool_calls]
            messages.append({"role": "assistant", "tool_calls": calls})
            messages += await asyncio.gather(*(_call(tools, call) for call in reply.tool_calls))


async def _whole(completions, messages):
    return (await completions.create(model=GPT, messages=messages)).choices[0].message


async def _streamed(completions, messages):
    usage = {"include_usage": True}
    async with completions.stream(model=GPT, messages=messages, stream_options=usage) as events:
        return (await events.get_final_completion()).choices[0].message


async def _call(tools, call):
    try:
        result = tools[call.function.name](**json.loads(call.function.arguments))
        result = await result if inspect.isawaitable(result) else result
    except (OutOfStock, wakeline.ApprovalDenied) as error:
        result = str(error)
    return {"role": "tool", "tool_call_id": call.id, "content": result}
