"""Strands Agents.

Its hooks and middleware run outside its spans, and must be added to each agent. So the generators
that run inside those spans are wrapped instead: a team's loop, an agent's, a model's and a tool's.
"""

import uuid
from contextlib import aclosing, suppress
from copy import copy
from functools import partial
from typing import Any

from strands.types._events import EventLoopStopEvent, ToolInterruptEvent
from strands.types.events import ModelStopReason, ToolResultEvent
from strands.types.session import decode_bytes_values, encode_bytes_values

from wakeline._runtime.faults import contained
from wakeline.calls import exceptions, wrappers
from wakeline.calls.model_call import ModelCall
from wakeline.calls.resumption import Resumption, has_results, skips_completed_children
from wakeline.calls.run_call import INTERRUPTED, RunCall, resumable_around
from wakeline.calls.tool_call import ToolCall
from wakeline.gates import admission, corrections
from wakeline.integrations import framework_calls, stops, strands_graphs, timeouts
from wakeline.integrations.framework_calls import Events, Step, guarded, swallowed_stop
from wakeline.integrations.models import estimates
from wakeline.integrations.patching import Patches
from wakeline.pipeline import conventions, scope
from wakeline.schema import attributes as attr
from wakeline.schema.enums import Kind, RunStatus
from wakeline.schema.errors import ApprovalDenied, RunStopped, StoreError
from wakeline.schema.rows import Tokens

SCOPE = "strands"
_FINISHED = "wakeline_finished_calls"
# By an agent's stop reason, or a team's status
_ENDINGS = {
    "interrupt": INTERRUPTED,
    "interrupted": INTERRUPTED,
    "checkpoint": (RunStatus.BLOCKED, "checkpoint"),
    "cancelled": (RunStatus.ABORTED, "cancelled"),
    "failed": (RunStatus.FAILED, "node_failed"),
}


def patch(patches: Patches) -> None:
    framework_calls.cover(patches, SCOPE, scaffolding=("execute_event_loop_cycle",))
    patches.wrap("strands.agent.agent", "Agent._run_loop", guarded(_run_agent))
    patches.wrap("strands.models._model_proxy", "ModelProxy.stream", guarded(_ask_model))
    run_tool = guarded(_run_tool, runs_a_tool=True)
    patches.wrap("strands.tools.executors._executor", "_run_tool", run_tool, gate=True)
    for module, loop in ("graph", "Graph._execute_graph"), ("swarm", "Swarm._execute_swarm"):
        patches.wrap_later(f"strands.multiagent.{module}", loop, guarded(_run_team))
        patches.when_imported(
            f"strands.multiagent.{module}",
            partial(patches.replace, name="asyncio", factory=timeouts.Asyncio),
        )
    patches.wrap("strands.agent.agent", "Agent._convert_prompt_to_messages", _take_prompt)
    patches.wrap("strands.agent.agent", "Agent._append_messages", _append_unless_stopped)
    patches.wrap("strands.hooks.registry", "HookRegistry.invoke_callbacks_async", _call_hooks)
    patches.wrap_later(
        "strands.multiagent.graph", "Graph._execute_nodes_parallel", strands_graphs.run_batch
    )
    loggers = (
        "event_loop.event_loop",
        "agent._agent_as_tool",
        "multiagent.graph",
        "multiagent.swarm",
    )
    stops.never_logged(patches, *(f"strands.{name}" for name in loggers))


async def _call_hooks(wrapped: Any, _: object, args: Any, kwargs: Any) -> Any:
    """A hook that retries a model's or a tool's errors would be refused without end."""
    event, interrupts = await wrapped(*args, **kwargs)
    if getattr(event, "retry", False) and stops.is_final(getattr(event, "exception", None)):
        event.retry = False
    return event, interrupts


async def _take_prompt(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    """With no prompt, Strands goes on from its messages, which have a stopped attempt's."""
    prompt, last = args[0] if args else None, agent.messages[-1] if agent.messages else None
    is_open = last and (last["role"] == "user" or _parts(last, "toolUse"))
    if is_open and prompt and stops.may_be_continuing():
        asked = [m for m in agent.messages if m["role"] == "user" and not _parts(m, "toolResult")]
        if asked and asked[-1]["content"] in (prompt, [{"text": prompt}]):
            return await wrapped(None)
    if last and prompt and (finished := _finished(agent)) and (uses := _parts(last, "toolUse")):
        # Strands would tell the model that each call of the stopped turn was interrupted.
        not_run = {"status": "error", "content": [{"text": stops.NOT_RUN}]}
        ids = [use["toolUseId"] for use in uses]
        results = [finished[i][0] if i in finished else {"toolUseId": i, **not_run} for i in ids]
        told = {"role": "user", "content": [{"toolResult": result} for result in results]}
        await agent._append_messages(told)
    return await wrapped(*args, **kwargs)


def _parts(message: Any, kind: str) -> list[Any]:
    return [block[kind] for block in message["content"] if kind in block]


async def _append_unless_stopped(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    """A stop is no tool's result. The calls stay open, and Strands makes them when it goes on.

    The results of those that had finished wait in the agent's state, which its session keeps.
    """
    ids = {result["toolUseId"] for message in args for result in _parts(message, "toolResult")}
    finished = _finished(agent)
    if (call := resumable_around(scope.current())) and (turn := call.resumption):
        finished |= {id_: turn.finished_calls.pop(id_) for id_ in ids & turn.finished_calls.keys()}
        if call.run.stops and turn.stopped_calls & ids:
            with suppress(ValueError):  # a result is not JSON
                kept = {id_: list(pair) for id_, pair in finished.items()}
                agent.state.set(_FINISHED, encode_bytes_values(kept))
            admission.admit(call, count=False)
    if ids and agent.state.get(_FINISHED) is not None:
        agent.state.delete(_FINISHED)
    return await wrapped(*args, **kwargs)


def _finished(agent: Any) -> dict[str, Any]:
    return decode_bytes_values(agent.state.get(_FINISHED) or {})  # type: ignore[no-any-return]


def _bookmark(owner: Any, session_id: str) -> object:
    """An interrupt's id may be no more than its name, and so the same in every conversation."""
    waiting = owner._interrupt_state.interrupts
    return [session_id, min(waiting)] if waiting else None


def _run_agent(step: Step, agent: Any, args: Any, kwargs: Any) -> Step:
    resumption = Resumption(
        _bookmark(agent, agent.session_id), resuming=agent._interrupt_state.activated
    )
    call = RunCall(
        Kind.AGENT,
        agent.name,
        arguments={"messages": args[0]} if args else None,
        framework=True,
        resumption=resumption,
        span=framework_calls.own_span(SCOPE, "invoke_agent"),
    )

    def read(event: Any) -> None:
        if isinstance(event, EventLoopStopEvent):
            reason, message, *_ = event["stop"]
            call.ending, resumption.bookmark = (
                _ENDINGS.get(reason),
                _bookmark(agent, agent.session_id),
            )
            call.capture(attr.RUN_OUTPUT, message)

    def loop() -> Any:
        if args and not args[0]:  # with no prompt, it goes on from its messages
            with contained("reading an agent's messages"):
                results = (each for m in agent.messages for each in _parts(m, "toolResult"))
                has_results(call.run, (each["toolUseId"] for each in results))
        return step()

    return lambda: framework_calls.watched(call, _to_its_end(call, loop), read)


def _run_team(step: Step, team: Any, args: Any, kwargs: Any) -> Step:
    session_id = getattr(team.session_manager, "session_id", None)
    session_id = session_id or vars(team).setdefault("_wakeline_session_id", uuid.uuid4().hex)
    resumption = Resumption(_bookmark(team, session_id), resuming=team._interrupt_state.activated)
    call = RunCall(
        Kind.WORKFLOW,
        team.id,
        framework=True,
        resumption=resumption,
        span=framework_calls.own_span(SCOPE, "invoke_graph", "invoke_swarm"),
    )

    def read_state() -> None:
        state = team.state  # a graph's, or a swarm's
        status = (getattr(state, "status", None) or state.completion_status).value
        if status != "interrupted" and getattr(state, "failed_nodes", None):
            status = "failed"  # a graph says so only after its loop
        call.ending, resumption.bookmark = _ENDINGS.get(status), _bookmark(team, session_id)

    def loop() -> Any:
        with contained("continuing a team"):
            strands_graphs.go_on(team, call.run)
            if team._resume_from_session or resumption.resuming:
                skips_completed_children(call.run)
        return step()

    return partial(wrappers.iterated_as, call, partial(_to_its_end, call, loop, read_state))


async def _to_its_end(call: RunCall, loop: Step, read_state: Step = lambda: None) -> Events:
    """A swarm swallows a node's stop, and an agent a tool's if no model call follows."""
    async with aclosing(loop()) as events:
        async for event in events:
            yield event
    with contained("reading a team's state"):
        read_state()
    if call.run.stops and call.ending != INTERRUPTED:
        admission.admit(call, count=False)


def _ask_model(step: Step, proxy: Any, args: Any, kwargs: Any) -> Step:
    name = provider = None
    with contained("reading a model of Strands"):
        from strands.models._provider_name import _model_key

        provider, name = _model_key(proxy._model)
    call = ModelCall(
        name or "unknown",
        provider=conventions.provider_named(provider),
        framework=True,
        span=framework_calls.own_span(SCOPE, "chat"),
    )

    def read(event: Any) -> None:
        if isinstance(event, ModelStopReason):
            call.tokens = _tokens(event["stop"][2])
        else:
            estimates.count_delivered(call, event.get("event"))

    return lambda: framework_calls.watched(call, step(), read)


def _tokens(usage: Any) -> Tokens | None:
    sent, written = usage.get("inputTokens", 0), usage.get("outputTokens", 0)
    cached = (usage.get("cacheReadInputTokens"), usage.get("cacheWriteInputTokens"))
    if sent + written != usage.get("totalTokens"):  # so this provider counts the cache apart
        sent += sum(count or 0 for count in cached)
    return Tokens(sent, written, *cached) if sent or written else None


def _server_of(tool: Any) -> tuple[str, ...]:
    session = getattr(getattr(tool, "mcp_client", None), "_background_thread_session", None)
    server = getattr(session, "server_info", None)
    return (server.name,) if server else ()


def _run_tool(step: Step, _: object, args: Any, kwargs: Any) -> Step:
    use, tool = args[0].tool_use, args[0].tool
    kept, was_approved = _finished(args[0].agent).get(use["toolUseId"], (None, False))
    if kept and not was_approved:  # or its gate gives it again
        return partial(_only, ToolResultEvent(kept))
    given = use.get("input")
    call = framework_calls.tool_call(
        use["name"],
        given if isinstance(given, dict) else {"input": given},
        call_id=use.get("toolUseId"),
        parse=lambda: tool._metadata.validate_input(given),
        span=framework_calls.own_span(SCOPE, "execute_tool"),
        tool=tool,
        own_names=(tool.mcp_tool.name,) if hasattr(tool, "mcp_tool") else (),
        namespace=_server_of(tool),
    )

    def correct(changes: dict[str, Any]) -> None:
        # On a copy, since the conversation keeps what the model asked for.
        args[0] = copy(args[0])
        args[0].tool_use = {**use, "input": given | changes}

    call.parameters = corrections.Parameters(lambda: tool.tool_spec["inputSchema"]["json"], correct)

    def noted(event: Any) -> Any:
        if call.changes and isinstance(event, ToolResultEvent):
            result = event.tool_result
            result["content"] = [*result["content"], {"text": corrections.note(call.changes)}]
        return event

    async def body() -> Events:
        if call.replayed:
            yield noted(ToolResultEvent({"toolUseId": use["toolUseId"], **call.result}))
            return
        async with aclosing(step()) as events:
            async for event in events:
                if isinstance(event, ToolResultEvent) and (stop := swallowed_stop(call)):
                    raise stop
                await _finish_at(event, call)
                if isinstance(event, ToolResultEvent):
                    framework_calls.keep_result(call, copy(event.tool_result))
                yield noted(event)

    def note_stop(error: BaseException | None, _: Any) -> None:
        if error and exceptions.stop_behind(error):
            _leave_open(call, use["toolUseId"])

    call.at_end(note_stop)
    return partial(_telling_refusals, wrappers.iterated_as(call, body), use["toolUseId"])


async def _only(event: Any) -> Events:
    yield event


def _leave_open(where: Any, use_id: str) -> None:
    if (agent := resumable_around(where)) and agent.resumption:
        agent.resumption.stopped_calls.add(use_id)


async def _telling_refusals(events: Events, use_id: str) -> Events:
    try:
        async with aclosing(events):
            async for event in events:
                yield event
    except (ApprovalDenied, RunStopped, StoreError) as refusal:
        # Strands would log it as a crash, and go on. A stop is raised again at the next model call.
        if isinstance(refusal, RunStopped):
            _leave_open(scope.current(), use_id)
        refused: Any = {"status": "error", "content": [{"text": str(refusal)}]}
        yield ToolResultEvent({"toolUseId": use_id, **refused}, exception=refusal)


async def _finish_at(event: Any, call: ToolCall) -> None:
    """Strands turns whatever a tool raises into an event."""
    if isinstance(event, ToolInterruptEvent):
        await call.finish_async(exceptions.Interrupted())
    elif isinstance(event, ToolResultEvent):
        result = {key: value for key, value in event.tool_result.items() if key != "toolUseId"}
        error = event.exception
        if result.get("status") == "error" and error is None:
            call.error_type = "tool_error"
        await call.finish_async(error, result)
