"""The OpenAI Agents SDK.

Its trace processors cannot stop a call and fall silent when its tracing is off, so the runner's
own steps are wrapped. The SDK's tracing is left as it is.
"""

import sys
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from functools import partial
from typing import Any

from wakeline.calls import wrappers
from wakeline.calls.call import Call
from wakeline.integrations import framework_calls, stops, timeouts
from wakeline.integrations.framework_calls import Step, guarded
from wakeline.integrations.models.fields import NOTHING
from wakeline.integrations.openai_agents import conversations, local_tools, model_requests
from wakeline.integrations.openai_agents.handoffs import AgentChain
from wakeline.integrations.patching import Patches
from wakeline.schema.enums import Kind

_LOOP = "agents.run_internal.run_loop"
_GUARDRAILS = "agents.run_internal.guardrails"

# The SDK takes a run's turns in several tasks, which share this.
_chain: ContextVar[AgentChain | None] = ContextVar("wakeline.chain", default=None)


def patch(patches: Patches) -> None:
    if "agents.run_internal" not in sys.modules:
        return  # the program has a package of its own by that name
    framework_calls.cover(patches, "openai_agents")
    for module, name, prepare in (
        ("agents.run", "AgentRunner.run", _run),  # `run_sync` calls it too
        ("agents.run", "start_streaming", _run_streamed),
        ("agents.run", "run_single_turn", _turn),
        ("agents.run", "resolve_interrupted_turn", _turn),
        ("agents.run", "prepare_input_with_session", _opening),
        (_LOOP, "prepare_input_with_session", _opening),
        (_LOOP, "run_single_turn_streamed", _turn),
        (_LOOP, "resolve_interrupted_turn", _turn),
        (_GUARDRAILS, "run_single_input_guardrail", partial(_for_agent_at, 0)),
        (_GUARDRAILS, "run_single_output_guardrail", partial(_for_agent_at, 1)),
    ):
        patches.wrap(module, name, guarded(prepare))
    for checked in ("Input", "Output", "ToolInput", "ToolOutput"):
        patches.wrap("agents", f"{checked}Guardrail.run", guarded(_guardrail))
    local_tools.patch(patches)
    model_requests.patch(patches, _LOOP)
    patches.wrap(_LOOP, "get_response_with_retry", partial(_unless_replayed, "replayed_reply"))
    patches.wrap(_LOOP, "stream_response_with_retry", partial(_unless_replayed, "replayed_stream"))
    patches.wrap(_LOOP, "OpenAIServerConversationTracker.prepare_input", _note_input)
    patches.wrap(_LOOP, "OpenAIServerConversationTracker.track_server_items", _note_reply)
    patches.wrap("agents.run_internal.model_retry", "_evaluate_retry", stops.never_handled)
    patches.replace("agents.tool", "asyncio", timeouts.Asyncio)


def _opening(step: Step, _: Any, args: Any, kwargs: Any) -> Step:
    given, session = args[:2]

    async def opening() -> Any:
        if (chain := _chain.get()) and chain.on_server:
            await chain.on_server.open(given)
        elif session is not None:
            is_repeat = chain.is_repeat if chain else None
            if is_repeat is None:
                is_repeat = await conversations.repeats(given, session)
            if is_repeat:
                args[0] = []
        return await step()

    return opening


def _unless_replayed(method: str, wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if (chain := _chain.get()) and chain.on_server and chain.on_server.replay:
        return getattr(chain.on_server, method)()
    return wrapped(*args, **kwargs)


def _note_input(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if (chain := _chain.get()) is None or (conversation := chain.on_server) is None:
        return wrapped(*args, **kwargs)
    first, conversation.first_input = conversation.first_input, None
    items = wrapped(*((first, *args[1:]) if first else args), **kwargs)
    conversation.sending(items)
    return items


def _note_reply(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if (chain := _chain.get()) and chain.on_server and args[0] is not None:
        chain.on_server.received(args[0], chain.agent)
    return wrapped(*args, **kwargs)


async def _within(chain: AgentChain, step: Step) -> Any:
    token = _chain.set(chain)
    try:
        return await wrappers.awaited_as(chain.call, step)
    finally:
        with suppress(ValueError):  # a pending coroutine is collected in another context
            _chain.reset(token)


def _run(step: Step, _: Any, args: Any, kwargs: Any) -> Step:
    given = dict(zip(("starting_agent", "input"), args, strict=False)) | kwargs
    chain = AgentChain(given["starting_agent"], given["input"], kwargs)

    async def run() -> Any:
        if agent := await chain.agent_to_go_on():
            _keep_guardrails(given["starting_agent"], kwargs)
            if args:
                args[0] = agent
            else:
                kwargs["starting_agent"] = agent
        return await step()

    return partial(_within, chain, run)


def _keep_guardrails(first: Any, kwargs: Any) -> None:
    """The stop may have come before the first agent's input guardrails had given a verdict."""
    config = kwargs.get("run_config") or {}
    config = sys.modules["agents"].RunConfig(**config) if isinstance(config, dict) else copy(config)
    config.input_guardrails = [*first.input_guardrails, *(config.input_guardrails or ())]
    kwargs["run_config"] = config


def _run_streamed(step: Step, _: Any, args: Any, kwargs: Any) -> Step:
    given = kwargs["run_state" if kwargs.get("is_resumed_state") else "starting_input"]
    chain = AgentChain(kwargs["starting_agent"], given, kwargs)
    return partial(_stream, chain, step, kwargs)


async def _stream(chain: AgentChain, step: Step, kwargs: Any) -> None:
    started, streamed = False, kwargs["streamed_result"]

    async def loop() -> Any:
        nonlocal started
        if agent := await chain.agent_to_go_on():
            _keep_guardrails(kwargs["starting_agent"], kwargs)
            kwargs["starting_agent"] = kwargs["run_state"]._current_agent = agent
            sys.modules[_LOOP]._publish_streamed_result_agent(streamed, agent)
        started = True
        await step()
        return streamed

    try:
        await _within(chain, loop)
    finally:
        if not started:  # a gate refused the run, and the reader of its events still waits
            streamed.is_complete = True
            streamed._event_queue.put_nowait(sys.modules[_LOOP].QueueCompleteSentinel())


def _turn(step: Step, _: Any, args: Any, kwargs: Any) -> Step:
    bindings = kwargs.get("bindings") or args[1]
    return partial(_as_agent, bindings.public_agent.name, step)


def _for_agent_at(position: int, step: Step, _: Any, args: Any, kwargs: Any) -> Step:
    return partial(_as_agent, args[position].name, step)


async def _as_agent(name: str, step: Step) -> Any:
    if (chain := _chain.get()) is None or chain.call.ended_ns:
        return await step()
    with chain.turn_of(name):
        return await step()


def _guardrail(step: Step, guardrail: Any, args: Any, kwargs: Any) -> Step:
    call = Call(Kind.GUARDRAIL, guardrail.get_name())
    return partial(framework_calls.traced, call, step, partial(_read_verdict, call))


def _read_verdict(call: Call, result: Any) -> None:
    """Its `output_info` may quote what it checked, so only the verdict is recorded."""
    verdict = getattr(result, "output", result)
    behaviour = getattr(verdict, "behavior", NOTHING).get("type", "allow")
    if getattr(verdict, "tripwire_triggered", False):
        call.trigger("tripwire")
    elif behaviour != "allow":
        call.trigger(behaviour)
