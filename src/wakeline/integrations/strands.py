"""Strands Agents.

Its public hooks run outside its spans and must be added to each agent. So the three generators
that run inside those spans are wrapped instead: an agent's loop, a model's stream and a tool's.
"""

from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from typing import Any

from strands.types._events import (
    EventLoopStopEvent,
    ModelStopReason,
    ToolInterruptEvent,
    ToolResultEvent,
)

from wakeline.diagnostics.faults import contained
from wakeline.integrations import native
from wakeline.integrations.framework_tool import FrameworkTool
from wakeline.integrations.native import Events
from wakeline.integrations.patching import Patches
from wakeline.processors import conventions
from wakeline.schema import attributes as attr
from wakeline.schema.enums import Kind, RunStatus
from wakeline.schema.errors import ApprovalDenied, RunStopped, StoreError
from wakeline.schema.rows import Tokens
from wakeline.tracing import outcomes, wrappers
from wakeline.tracing.reported_model import ReportedModelCall
from wakeline.tracing.resumable import INTERRUPTED, ResumableRun
from wakeline.tracing.run_call import RunCall

SCOPE = "strands"
# By an agent's stop reason, or a team's status
_ENDINGS = {
    "interrupt": INTERRUPTED,
    "interrupted": INTERRUPTED,
    "checkpoint": (RunStatus.BLOCKED, "checkpoint"),
    "cancelled": (RunStatus.ABORTED, "cancelled"),
    "failed": (RunStatus.FAILED, "node_failed"),
}

Wrapped = Callable[..., Events]


def patch(patches: Patches) -> None:
    native.cover(patches, SCOPE, scaffolding=("execute_event_loop_cycle",))
    patches.wrap("strands.agent.agent", "Agent._run_loop", native.stepping_aside(_run_agent))
    patches.wrap(
        "strands.models._model_proxy", "ModelProxy.stream", native.stepping_aside(_ask_model)
    )
    gate = native.stepping_aside(_run_tool, gate=True)
    patches.wrap("strands.tools.executors._executor", "_run_tool", gate)
    for module, loop in ("graph", "Graph._execute_graph"), ("swarm", "Swarm._execute_swarm"):
        wrap = partial(patches.wrap, name=loop, wrapper=native.stepping_aside(_run_team))
        patches.when_imported(f"strands.multiagent.{module}", wrap)


def _run_agent(wrapped: Wrapped, agent: Any, args: Any, kwargs: Any) -> Events:
    state = agent._interrupt_state
    call = ResumableRun(
        Kind.AGENT,
        agent.name,
        arguments={"messages": args[0]} if args else None,
        bookmark=min(state.interrupts, default=None),
        resuming=state.activated,
        span=native.own_span(SCOPE, "invoke_agent"),
    )

    def read(event: Any) -> None:
        if isinstance(event, EventLoopStopEvent):
            reason, message, *_ = event["stop"]
            call.ending, call.bookmark = _ENDINGS.get(reason), min(state.interrupts, default=None)
            call.capture(attr.RUN_OUTPUT, message)

    return native.watched(call, wrapped(*args, **kwargs), read)


def _run_team(wrapped: Wrapped, team: Any, args: Any, kwargs: Any) -> Events:
    span = native.own_span(SCOPE, "invoke_graph", "invoke_swarm")
    call = RunCall(Kind.WORKFLOW, team.id, framework=True, span=span)

    async def body() -> Events:
        async with aclosing(wrapped(*args, **kwargs)) as events:
            async for event in events:
                yield event
        with contained("reading a team's state"):
            call.ending = _ENDINGS.get(team.state.status.value)

    return wrappers.iterated_as(call, body)


def _ask_model(wrapped: Wrapped, proxy: Any, args: Any, kwargs: Any) -> Events:
    name = provider = None
    with contained("reading a model of Strands"):
        from strands.models._provider_name import _model_key

        provider, name = _model_key(proxy._model)
    call = ReportedModelCall(
        name or "unknown",
        provider=conventions.provider_named(provider),
        span=native.own_span(SCOPE, "chat"),
    )

    def read(event: Any) -> None:
        if isinstance(event, ModelStopReason):
            call.tokens = _tokens(event["stop"][2])

    return native.watched(call, wrapped(*args, **kwargs), read)


def _tokens(usage: Any) -> Tokens | None:
    sent, written = usage.get("inputTokens", 0), usage.get("outputTokens", 0)
    cached = (usage.get("cacheReadInputTokens"), usage.get("cacheWriteInputTokens"))
    if sent + written != usage.get("totalTokens"):  # so this provider counts the cache apart
        sent += sum(count or 0 for count in cached)
    return Tokens(sent, written, *cached) if sent or written else None


def _run_tool(wrapped: Wrapped, _: object, args: Any, kwargs: Any) -> Events:
    use, tool = args[0].tool_use, args[0].tool
    given = use.get("input")
    call = FrameworkTool(
        use["name"],
        given if isinstance(given, dict) else {"input": given},
        call_id=use.get("toolUseId"),
        parse=lambda: tool._metadata.validate_input(given),
        span=native.own_span(SCOPE, "execute_tool"),
    )

    async def body() -> Events:
        if call.replayed:
            yield ToolResultEvent({"toolUseId": use["toolUseId"], **call.result})
            return
        async with aclosing(wrapped(*args, **kwargs)) as events:
            async for event in events:
                await _finish_at(event, call)
                yield event

    return _telling_refusals(wrappers.iterated_as(call, body), use["toolUseId"])


async def _telling_refusals(events: Events, use_id: str) -> Events:
    try:
        async with aclosing(events):
            async for event in events:
                yield event
    except (ApprovalDenied, RunStopped, StoreError) as refusal:
        # Strands would log it as a crash, and go on. A stop is raised again at the next model call.
        refused: Any = {"status": "error", "content": [{"text": str(refusal)}]}
        yield ToolResultEvent({"toolUseId": use_id, **refused}, exception=refusal)


async def _finish_at(event: Any, call: FrameworkTool) -> None:
    """Strands turns whatever a tool raises into an event."""
    if isinstance(event, ToolInterruptEvent):
        await call.finish_async(outcomes.Interrupted())
    elif isinstance(event, ToolResultEvent):
        result = {key: value for key, value in event.tool_result.items() if key != "toolUseId"}
        if result.get("status") == "error" and event.exception is None:
            call.error_type = "tool_error"
        await call.finish_async(event.exception, result)
