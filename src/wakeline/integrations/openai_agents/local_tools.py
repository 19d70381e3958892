"""The tools that the SDK runs in this process. MCP tools and agents as tools are functions."""

import json
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from wakeline._runtime.faults import contained
from wakeline.calls import exceptions
from wakeline.calls.call import NO_RESULT
from wakeline.calls.signatures import as_written
from wakeline.calls.tool_call import ToolCall
from wakeline.gates import corrections
from wakeline.integrations import framework_calls
from wakeline.integrations.framework_calls import Step, guarded
from wakeline.integrations.models.fields import Fields, fields, word
from wakeline.integrations.patching import Patches
from wakeline.pipeline import scope
from wakeline.schema.errors import ApprovalDenied

_INVOKE = "_invoke_function_tool_with_metadata"
_HANDLE = "maybe_invoke_function_tool_failure_error_function"
# Each built-in tool's action, and the field of a call that holds the tool.
_ACTIONS = {
    "ApplyPatchAction": "apply_patch_tool",
    "ComputerAction": "computer_tool",
    "CustomToolAction": "custom_tool",
    "LocalShellAction": "local_shell_tool",
    "ShellAction": "shell_tool",
}
_NOT_ARGUMENTS = ("id", "call_id", "type", "status", "name", "caller", "created_by")


def patch(patches: Patches) -> None:
    for module in ("agents.tool", "agents.run_internal.tool_execution"):
        patches.wrap(module, _INVOKE, guarded(_function_call, runs_a_tool=True), gate=True)
    patches.wrap("agents.tool", _HANDLE, guarded(_failure))
    for action, field in _ACTIONS.items():
        wrapper = guarded(partial(_action, field), runs_a_tool=True)
        patches.wrap("agents.run_internal.tool_actions", f"{action}.execute", wrapper, gate=True)


def _note_pause(call: ToolCall) -> None:
    """The SDK has paused the call for an approval of its own, and will make it again."""
    call.billable = False
    call.at_end(lambda *_: (exceptions.Interrupted(), NO_RESULT))


def _function_call(step: Step, _: Any, args: Any, kwargs: Any) -> Step:
    tool, context, text = kwargs["function_tool"], kwargs["context"], kwargs["arguments"]
    written = as_written(text)
    server, *on_server = getattr(tool, "_mcp_tool_binding", None) or (None,)
    call = framework_calls.tool_call(
        tool.name,
        written,
        call_id=word(getattr(context, "tool_call_id", None)),
        parse=partial(_as_received, tool, text, written),
        tool=tool,
        own_names=(tool.qualified_name, *on_server[:1]),
        namespace=tuple(filter(None, (tool._tool_namespace, server))),
    )

    def correct(changes: dict[str, Any]) -> None:
        kwargs["arguments"] = context.tool_arguments = json.dumps(written | changes)

    call.parameters = corrections.Parameters(lambda: tool.params_json_schema, correct)
    call.was_vetted = bool(tool.tool_input_guardrails)
    return partial(_invoke, call, step, tool, context)


async def _invoke(call: ToolCall, step: Step, tool: Any, context: Any) -> Any:
    sdk, invoked = sys.modules["agents.tool"], None
    if (kept := framework_calls.kept_result(call.call_id)) is not None:
        return sdk._FunctionToolInvocationResult(kept)

    async def invoke() -> Any:
        nonlocal invoked
        invoked = await step()
        with contained("reading a tool's result"):
            if invoked.is_sdk_generated_error and not call.swallowed:
                call.error_type = "ToolTimeoutError"
            if not _nested_agent_is_paused(tool, context):
                return invoked.output
            _note_pause(call)
        return NO_RESULT

    try:
        output = await framework_calls.traced_tool(call, invoke)
    except ApprovalDenied as denial:
        if call.started_ns:  # the tool's own failure handler has let it through
            raise
        told = await getattr(sdk, _HANDLE)(function_tool=tool, context=context, error=denial)
        if told is None:
            raise
        return sdk._FunctionToolInvocationResult(told, is_sdk_generated_error=True)
    framework_calls.keep_result(call, output)
    invoked = invoked or sdk._FunctionToolInvocationResult(output)
    if call.changes and output is not NO_RESULT:
        return replace(invoked, output=_with_note(sdk, output, call.changes))
    return invoked


def _with_note(sdk: Any, output: Any, changes: Fields) -> Any:
    parts = list(output) if isinstance(output, list | tuple) else [output]
    typed = (sdk.ToolOutputText, sdk.ToolOutputImage, sdk.ToolOutputFileContent)
    kinds = [part.get("type") if isinstance(part, dict) else type(part) for part in parts]
    if parts and all(kind in (*typed, "text", "image", "file") for kind in kinds):
        return [*parts, sdk.ToolOutputText(text=corrections.note(changes))]
    return corrections.with_note(output, changes)


def _as_received(tool: Any, text: str, written: Fields) -> Mapping[str, Any]:
    parameters = tool.params_json_schema.get("properties", {})
    prepare = getattr(tool.on_invoke_tool, "prepare_arguments", None)
    # It prepares nothing for an MCP tool, or where validation would run the user's code.
    if prepared := prepare and prepare(text, tool.name):
        received = {**dict(zip(parameters, prepared.args, strict=False)), **prepared.kwargs}
        if len(received) == len(parameters) == len(prepared.args) + len(prepared.kwargs):
            return received
    defaults = {name: of["default"] for name, of in parameters.items() if "default" in of}
    return {**defaults, **written}


def _nested_agent_is_paused(tool: Any, context: Any) -> bool:
    if not getattr(tool, "_is_agent_tool", False) or context.tool_call is None:
        return False
    state = sys.modules["agents.agent_tool_state"]
    scope_id = state.get_agent_tool_state_scope(context)
    result = state.peek_agent_tool_run_result(context.tool_call, scope_id=scope_id)
    return bool(getattr(result, "interruptions", None))


def _failure(step: Step, _: Any, args: Any, kwargs: Any) -> Step:
    is_default = kwargs["function_tool"]._use_default_failure_error_function
    return partial(_tell_model, step, kwargs["error"], is_default)


async def _tell_model(step: Step, error: BaseException, is_default: bool) -> Any:
    """The SDK is about to make a message for the model out of a tool's exception."""
    if stop := exceptions.stop_behind(error):
        raise stop
    call = scope.open_execution.get()
    if isinstance(call, ToolCall) and call.dispatched and not call.ended_ns:
        call.swallowed = call.swallowed or error
    told = await step()
    # By default the model would hear only that "an error occurred", and try again.
    return str(error) if is_default and told and isinstance(error, ApprovalDenied) else told


def _action(field: str, step: Step, _: Any, args: Any, kwargs: Any) -> Step:
    planned = kwargs.get("call") or kwargs["action"]
    asked = planned.tool_call
    if hasattr(asked, "model_dump"):
        asked = asked.model_dump(exclude_none=True, warnings=False)
    asked = fields(asked)
    arguments = {name: value for name, value in asked.items() if name not in _NOT_ARGUMENTS}
    call = framework_calls.tool_call(
        getattr(planned, field).name, arguments, call_id=word(asked.get("call_id"))
    )
    return partial(_act, call, step, asked["type"], kwargs["agent"])


async def _act(call: ToolCall, step: Step, kind: str, agent: Any) -> Any:
    """Run a shell, computer, patch or custom tool. Its result is the item that the model gets."""
    sdk = sys.modules["agents"]
    item = None

    async def act() -> Any:
        nonlocal item
        item = await step()
        if isinstance(item, sdk.ToolApprovalItem):
            _note_pause(call)
            return NO_RESULT
        reply = {name: value for name, value in fields(item.raw_item).items() if name != "call_id"}
        if reply.get("status") == "failed":
            call.error_type = "_OTHER"
        return reply

    try:
        kept = framework_calls.kept_result(call.call_id)
        reply = kept or await framework_calls.traced_tool(call, act)
        framework_calls.keep_result(call, reply)
    except ApprovalDenied as denial:
        if (reply := refusal(kind, str(denial))) is None:
            raise
    if item is None:
        reply = {**reply, "call_id": call.call_id}
        item = sdk.ToolCallOutputItem(agent, reply, output=reply["output"])
    return item


def refusal(kind: str, message: str) -> dict[str, Any] | None:
    """A computer call can be answered only with a screenshot."""
    reply: dict[str, Any] = {"type": f"{kind}_output", "output": message}
    if kind == "shell_call":
        outcome = {"type": "exit", "exit_code": 1}
        reply["output"] = [{"stdout": "", "stderr": message, "outcome": outcome}]
    elif kind == "apply_patch_call":
        reply["status"] = "failed"
    return None if kind == "computer_call" else reply
