"""The Model Context Protocol's Python SDK: a tool call, on the client and on the server.

The SDK itself carries the trace from one to the other, in the request's `_meta`.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakSet

from wakeline._runtime.faults import contained
from wakeline.calls import exceptions, policies
from wakeline.calls.tool_call import ToolCall
from wakeline.integrations import framework_calls
from wakeline.integrations.framework_calls import Step, guarded
from wakeline.integrations.patching import Patches
from wakeline.pipeline import scope
from wakeline.schema.errors import WakelineError

SCOPE = "mcp-python-sdk"
# The tool that a client is calling, for the layers below: a session, or a server in this process.
_sending: ContextVar[Sequence[str]] = ContextVar("wakeline.mcp.sending", default=())

Wrapped = Callable[..., Any]


def patch(patches: Patches) -> None:
    framework_calls.cover(patches, SCOPE)
    framework_calls.cover(patches, "fastmcp")
    # One call of a `Client` may ask back, and so make several of its session.
    patches.wrap_later("mcp.client.client", "Client.call_tool", _call_tool, gate=True)
    patches.wrap_later("mcp.client.session", "ClientSession.call_tool", _call_tool, gate=True)
    servers: WeakSet[Any] = WeakSet()
    connect = guarded(partial(_add_middleware, servers), runs_a_tool=True)
    patches.wrap_later("mcp.server.runner", "ServerRunner.__init__", connect, gate=True)
    patches.on_undo(lambda: _remove_middleware(*servers))


async def _call_tool(wrapped: Wrapped, client: Any, args: Any, kwargs: Any) -> Any:
    name = str(args[0] if args else kwargs.get("name"))
    arguments = (args[1] if len(args) > 1 else kwargs.get("arguments")) or {}

    async def send() -> Any:
        token = _sending.set(names := [name])
        try:
            return await wrapped(*args, **kwargs)
        finally:
            names.clear()  # a task that was started meanwhile keeps a copy of the context
            with suppress(ValueError):  # a pending coroutine is collected in another context
                _sending.reset(token)

    if name in _sending.get():
        return await send()
    outer = scope.current()
    outer = outer if isinstance(outer, ToolCall) and not outer.ended_ns else None
    if call := _call_for(name, arguments, outer):
        with contained("reading an MCP server's name"):
            _note_server(call, client)
    result = await (framework_calls.traced(call, send, partial(_read, call)) if call else send())
    if outer and outer.framework and not (call and call.framework) and _is_error(result):
        outer.error_type = "tool_error"  # some frameworks pass it on as a success
    return result


def _call_for(name: str, arguments: Mapping[str, Any], outer: ToolCall | None) -> ToolCall | None:
    """None if the enclosing execution is this call, and has passed all its gates."""
    if outer is not None:
        if name in (outer.name, *outer.own_names) and not outer.observed:
            return None
        # An adapter may put the server's name before the tool's. That is a guess, so it may save
        # a span, but no approval that the outer tool has got may stand for this one's.
        shares_approval = outer.approval_id and policies.named(name)
        if outer.framework and not (outer.joined or shares_approval) and outer.name.endswith(name):
            return ToolCall(name, arguments, returns=_result_type, aliases=[outer.name])
    return ToolCall(name, arguments, returns=_result_type, framework=True)


def _note_server(call: ToolCall, client: Any) -> None:
    with suppress(RuntimeError):  # it is not connected, and will say so itself
        call.namespace = (info.name,) if (info := client.server_info) else ()
    call.address = framework_calls.address_of(getattr(client, "server", None))


def _result_type() -> Any:
    from mcp.types import CallToolResult

    return CallToolResult


def _field(result: Any, on_the_wire: str, in_a_model: str) -> Any:
    """A server has its result in the first form, and a client in the second."""
    if isinstance(result, Mapping):
        return result.get(on_the_wire)
    return getattr(result, in_a_model, None)


def _is_error(result: Any) -> bool:
    return bool(_field(result, "isError", "is_error"))


def _read(call: ToolCall, result: Any) -> None:
    if _is_error(result):
        call.error_type = "tool_error"
    elif _field(result, "resultType", "result_type") == "input_required":
        call.finish(exceptions.Interrupted())


def _add_middleware(servers: WeakSet[Any], step: Step, _: object, args: Any, kwargs: Any) -> Step:
    """Innermost, so that the gates see the request as the server's own middleware has left it."""
    server = args[0] if args else kwargs["server"]
    if _serve not in server.middleware[-1:]:
        _remove_middleware(server)
        server.middleware.append(_serve)
        servers.add(server)
    return step


def _remove_middleware(*servers: Any) -> None:
    for server in servers:
        with suppress(ValueError):
            server.middleware.remove(_serve)


async def _serve(request: Any, handle: Wrapped) -> Any:
    params = request.params if request.method == "tools/call" else None
    if not isinstance(params, Mapping) or not isinstance(name := params.get("name"), str):
        return await handle(request)
    if name in _sending.get():  # the client is in this process, and has passed the gates
        return await handle(request)
    given = params.get("arguments")
    call = ToolCall(
        name,
        given if isinstance(given, Mapping) else {},
        framework=True,
        span=framework_calls.own_span(SCOPE, "tools/call"),
    )
    try:
        return await framework_calls.traced(call, partial(handle, request), partial(_read, call))
    except WakelineError as refusal:
        content = [{"type": "text", "text": str(refusal)}]
        return {"content": content, "isError": True, "resultType": "complete"}
