"""Google's Agent Development Kit.

An invocation of a runner is a run, which its first agent joins. Other agents are its children.
Plugins cannot wrap a step, and belong to one runner, so ADK's own telemetry points are wrapped.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from opentelemetry import context, trace

from wakeline._runtime.faults import contained
from wakeline._runtime.settings import settings
from wakeline.api.blocks import Scope
from wakeline.calls import exceptions, foreign, policies
from wakeline.calls.call import Call, handoff_call
from wakeline.calls.model_call import ModelCall
from wakeline.calls.run_call import INTERRUPTED, RunCall
from wakeline.calls.signatures import Signature
from wakeline.gates import corrections
from wakeline.integrations import framework_calls, stops, timeouts
from wakeline.integrations import google_adk_sessions as sessions
from wakeline.integrations.framework_calls import Events, Step, guarded
from wakeline.integrations.models import estimates
from wakeline.integrations.patching import Patches
from wakeline.pipeline import conventions
from wakeline.schema import attributes as attr
from wakeline.schema.enums import Kind
from wakeline.schema.errors import ApprovalDenied
from wakeline.schema.rows import Tokens

SCOPE = "gcp.vertex.agent"
# ADK opens a span in one function, and iterates under it in another. The call goes with the span.
_PENDING = context.create_key("wakeline.adk")
# The arguments of `Runner.run_async`, until it opens its invocation.
_turn: ContextVar[dict[str, Any] | None] = ContextVar("wakeline.adk.turn", default=None)

Wrapped = Callable[..., Any]


def patch(patches: Patches) -> None:
    framework_calls.cover(patches, SCOPE, scaffolding=("execute_tool (merged)", "call_llm"))
    framework_calls.cover(patches, "google_adk")
    _patch_for_stops(patches)
    for module, name, wrapper in (
        ("runners", "Runner.run_async", _take_turn),
        ("telemetry._instrumentation", "record_invocation", _record_invocation),
        ("telemetry._instrumentation", "record_agent_invocation", _record_agent),
        ("telemetry._instrumentation", "stream_in_scope", guarded(_stream)),
        ("telemetry.node_tracing", "_invoke_node_span", _run_node),
        ("flows.llm_flows.core._finalizer", "_record_model_responses", guarded(_ask_model)),
    ):
        patches.wrap_later(f"google.adk.{module}", name, wrapper)
    for module, name, prepare in (
        ("flows.llm_flows.tools._caller", "_execute_single_prepared_call", _run_prepared),
        ("flows.llm_flows.tools._live_caller", "_execute_single_prepared_call", _run_prepared),
        ("workflow._tool_node", "_ToolNode._run_tool_with_plugin_callbacks", _run_tool_node),
    ):
        wrapper = guarded(prepare, runs_a_tool=True)
        patches.wrap_later(f"google.adk.{module}", name, wrapper, gate=True)


def _patch_for_stops(patches: Patches) -> None:
    plugins = "plugins.plugin_manager"
    for module, name, wrapper in (
        ("runners", "Runner._build_and_append_user_event", sessions.append_prompt),
        ("runners", "Runner._find_agent_to_run", guarded(_find_agent)),
        ("agents.llm_agent", "LlmAgent._run_async_impl", guarded(sessions.run_agent)),
        ("flows.llm_flows.base_llm_flow", "decide_step_resume", guarded(sessions.decide_step)),
        (plugins, "PluginManager.run_on_tool_error_callback", stops.never_handled),
        (
            "plugins.plugin_manager",
            "PluginManager.run_on_model_error_callback",
            stops.never_handled,
        ),
        ("workflow._retry_config", "RetryConfig.should_retry", stops.never_retried),
    ):
        patches.wrap_later(f"google.adk.{module}", name, wrapper)
    stops.never_logged(
        patches, "google_adk.google.adk.runners", "google_adk.google.adk.workflow._node_runner"
    )
    patches.when_imported(
        "google.adk.workflow._node_runner",
        partial(patches.replace, name="asyncio", factory=timeouts.Asyncio),
    )


def _find_agent(step: Step, _: object, args: Any, kwargs: Any) -> Step:
    if turn := _turn.get():
        args[0] = sessions.before_the_stop(args[0], turn.get("new_message"))
    return step


async def _take_turn(wrapped: Wrapped, _: object, args: Any, kwargs: Any) -> Events:
    async with aclosing(wrapped(*args, **kwargs)) as events:
        _turn.set(kwargs)
        async for event in events:
            yield event


def _kind_and_name(node: Any) -> tuple[Kind, str]:
    """A loop, a sequence or a graph has no model of its own."""
    kind = Kind.AGENT if hasattr(type(node), "canonical_model") else Kind.WORKFLOW
    return kind, getattr(node, "name", None) or "agent"


def _span_in(otel: context.Context) -> trace.Span | None:
    return framework_calls.own_span(
        SCOPE, "invoke_", "invocation", span=trace.get_current_span(otel)
    )


@contextmanager
def _record_invocation(wrapped: Wrapped, _: object, args: Any, kwargs: Any) -> Iterator[Any]:
    turn = _turn.get() or {}
    _turn.set(None)
    with wrapped(*args, **kwargs) as opened:
        with contained("following an invocation"):
            otel, *rest = opened
            parts = getattr(turn.get("new_message"), "parts", None) or ()
            resumption = sessions.Turn(
                [turn["user_id"], turn["session_id"]] if turn else None,
                resuming=bool(turn.get("invocation_id")) or any(p.function_response for p in parts),
            )
            call = RunCall(
                *_kind_and_name(kwargs["entrypoint_node"]),
                framework=True,
                resumption=resumption,
                span=_span_in(otel),
            )
            call.label(conversation_id=kwargs.get("conversation_id"), user_id=turn.get("user_id"))
            opened = (context.set_value(_PENDING, [call], otel), *rest)
        yield opened


@asynccontextmanager
async def _record_agent(wrapped: Wrapped, _: object, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    async with wrapped(*args, **kwargs) as recorded:
        with contained("following an agent"):
            otel = recorded.otel_context
            call = RunCall(*_kind_and_name(args[1]), framework=True, span=_span_in(otel))
            recorded.otel_context = context.set_value(_PENDING, [call], otel)
        yield recorded


def _stream(step: Step, _: object, args: Any, kwargs: Any) -> Step:
    otel, events = args
    if pending := context.get_value(_PENDING, otel):
        call = pending.pop()  # type: ignore[attr-defined]
        if isinstance(call.resumption, sessions.Turn):
            events = sessions.as_one_turn(call, call.resumption, events)
        args[1] = framework_calls.watched(call, events, partial(_read_event, call))
    return step


def _read_event(call: RunCall, event: Any) -> None:
    if event.long_running_tool_ids:  # a confirmation, a credential or a job is awaited
        call.ending = INTERRUPTED
    elif event.error_code:
        call.ending, call.error_type = None, str(event.error_code)
    elif not event.partial and (text := _text_of(event)):
        call.ending = call.error_type = None
        if settings.content_on_spans:
            call.capture(attr.RUN_OUTPUT, text)


def _text_of(event: Any) -> str:
    parts = event.content.parts if event.content and event.content.role == "model" else None
    return "".join(part.text for part in parts or () if part.text and not part.thought)


@contextmanager
def _run_node(wrapped: Wrapped, _: object, args: Any, kwargs: Any) -> Iterator[Any]:
    name = str(getattr(args[-1] if args else None, "name", "node"))

    def make(*_: object) -> Call:
        return Call(Kind.PHASE, name, span=framework_calls.own_span(SCOPE, "invoke_node"))

    with (
        wrapped(*args, **kwargs) as telemetry,
        Scope("phase", name, lambda *_: make, lambda _: None),
    ):
        yield telemetry


def _ask_model(step: Step, _: object, args: Any, kwargs: Any) -> Step:
    responses, request = args[0], args[2]
    # Before the name there is LiteLLM's word for a provider, or the path of a Google resource.
    prefix, _, name = (request.model or "unknown").rpartition("/")
    provider = None if "/" in prefix or prefix == "models" else conventions.provider_named(prefix)

    async def inside_its_span() -> Events:
        span = framework_calls.own_span(SCOPE, "generate_content")
        call = ModelCall(name, provider=provider or None, framework=True, span=span)
        async with aclosing(
            framework_calls.watched(call, responses, partial(_read_reply, call))
        ) as replies:
            async for reply in replies:
                if span:  # it stays current while the tools run, which are no part of it
                    foreign.note_on(span).skipped = True
                yield reply

    args[0] = inside_its_span()
    return step


def _read_reply(call: ModelCall, reply: Any) -> None:
    call.response_model = reply.model_version or call.response_model
    if reply.partial or not call.delivered:  # the last reply of a stream repeats the others
        estimates.count_delivered(call, reply.content)
    if (usage := reply.usage_metadata) and usage.prompt_token_count:  # zero stands for unknown
        call.tokens = Tokens(
            usage.prompt_token_count + (usage.tool_use_prompt_token_count or 0),
            (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0),
            cache_read=usage.cached_content_token_count,
            reasoning=usage.thoughts_token_count,
        )


def _run_prepared(step: Step, _: object, args: Any, kwargs: Any) -> Step:
    """The runner is called after ADK's callbacks, which may change the arguments."""
    call, run = args[1], kwargs["tool_runner"]
    kwargs["tool_runner"] = partial(
        _run_tool, call.tool, call.function_args, call.tool_context, run
    )
    return step


def _run_tool_node(step: Step, node: Any, args: Any, kwargs: Any) -> Step:
    return partial(_run_tool, node.tool, kwargs["args"], kwargs["ctx"], step)


def _own_names(tool: Any) -> tuple[str, ...]:
    """A toolset's prefix goes on a copy, whose declaration comes from the original."""
    declare = vars(tool).get("_get_declaration")
    for cell in getattr(declare, "__closure__", None) or ():
        if original := getattr(cell.cell_contents, "__self__", None):
            return (original.name,)
    return ()


def _address(tool: Any) -> object:
    """Of an MCP tool's server."""
    server = getattr(getattr(tool, "_mcp_session_manager", None), "_connection_params", None)
    return framework_calls.address_of(getattr(server, "server_params", server))


async def _run_tool(tool: Any, arguments: dict[str, Any], tool_context: Any, run: Step) -> Any:
    span = framework_calls.own_span(SCOPE, "execute_tool")
    if tool.name == "transfer_to_agent" and not policies.named(tool.name):
        return await framework_calls.traced(
            handoff_call(str(arguments.get("agent_name")), span=span), run
        )
    call = framework_calls.tool_call(
        tool.name,
        arguments,
        call_id=tool_context.function_call_id,
        parse=lambda: Signature(tool.func).bind((), tool._preprocess_args(arguments)),
        returns=lambda: Signature(tool.func).returns() if hasattr(tool, "func") else Any,
        span=span,
        tool=tool,
        own_names=_own_names(tool),
        address=_address(tool),
    )

    def schema() -> Any:
        if hasattr(tool, "func"):
            return Signature(tool.func).schema(call.arguments)
        return {"properties": {name: {} for name in arguments}}

    call.parameters = corrections.Parameters(schema, arguments.update)

    def read(result: Any) -> None:
        actions = tool_context.actions
        if actions.requested_tool_confirmations or actions.requested_auth_configs:
            call.finish(exceptions.Interrupted())
        elif isinstance(result, dict) and (result.get("error") or result.get("isError")):
            call.error_type = "tool_error"  # how ADK's own tools report one

    async def run_to_its_end() -> Any:
        result = await run()
        if stop := framework_calls.swallowed_stop(call):
            raise stop
        return result

    try:
        result = await framework_calls.traced_tool(call, run_to_its_end, read)
        return corrections.with_note(result, call.changes)
    except ApprovalDenied as denial:
        return {"error": str(denial)}
