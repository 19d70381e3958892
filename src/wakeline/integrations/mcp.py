"""The Model Context Protocol's Python SDK: a tool call, on the client and on the server.

The SDK itself carries the trace from one to the other, in the request's `_meta`.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from wakeline.integrations import native
from wakeline.integrations.patching import Patches
from wakeline.runs import scope
from wakeline.schema.errors import WakelineError
from wakeline.tracing import outcomes, policies
from wakeline.tracing.tool_call import ToolCall

SCOPE = "mcp-python-sdk"

Wrapped = Callable[..., Any]


def patch(patches: Patches) -> None:
    native.cover(patches, SCOPE)
    for module, name, wrapper in (
        ("mcp.client.client", "Client.call_tool", _call_tool),  # one call, though it may ask back
        ("mcp.client.session", "ClientSession.call_tool", _call_tool),
        ("mcp.server.runner", "ServerRunner._compose_server_middleware", _with_gates),
    ):
        patches.when_imported(module, partial(patches.wrap, name=name, wrapper=wrapper))


def _enclosing(name: str) -> ToolCall | None:
    """The execution that this call is already part of. A framework may put a prefix on names."""
    outer = scope.current()
    if isinstance(outer, ToolCall) and not outer.ended_ns:
        has_prefix = outer.framework and outer.name.endswith(name)
        return outer if has_prefix or outer.name == name else None
    return None


async def _call_tool(wrapped: Wrapped, _: object, args: Any, kwargs: Any) -> Any:
    name = str(args[0] if args else kwargs.get("name"))
    arguments = (args[1] if len(args) > 1 else kwargs.get("arguments")) or {}
    send, outer = partial(wrapped, *args, **kwargs), _enclosing(name)
    if outer is None:
        call = ToolCall(name, arguments, returns=_result_type, framework=True)
    elif outer.name != name and not outer.joined and (policy := policies.by_name.get(name)):
        call = ToolCall(name, arguments, policy, returns=_result_type, aliases=[outer.name])
    else:
        return await send()
    return await native.traced(call, send, partial(_read, call))


def _result_type() -> Any:
    from mcp.types import CallToolResult

    return CallToolResult


def _read(call: ToolCall, result: Any) -> None:
    """A server has the result as it goes on the wire, and a client has it as a model."""
    wire = result if isinstance(result, Mapping) else {}
    if wire.get("isError") or getattr(result, "is_error", False):
        call.error_type = "tool_error"
    elif (wire.get("resultType") or getattr(result, "result_type", None)) == "input_required":
        call.finish(outcomes.Interrupted())


def _with_gates(wrapped: Wrapped, _: object, args: Any, kwargs: Any) -> Any:
    """Innermost, so that the gates see the request as the server's middleware has left it."""
    (handle,) = args

    async def gated(request: Any) -> Any:
        params = request.params if request.method == "tools/call" else None
        if not isinstance(params, Mapping) or not isinstance(name := params.get("name"), str):
            return await handle(request)
        if _enclosing(name):  # the client is in this process, and has passed the gates
            return await handle(request)
        given = params.get("arguments")
        call = ToolCall(
            name,
            given if isinstance(given, Mapping) else {},
            framework=True,
            span=native.own_span(SCOPE, "tools/call"),
        )
        try:
            return await native.traced(call, partial(handle, request), partial(_read, call))
        except WakelineError as refusal:
            content = [{"type": "text", "text": str(refusal)}]
            return {"content": content, "isError": True, "resultType": "complete"}

    return wrapped(gated, **kwargs)
