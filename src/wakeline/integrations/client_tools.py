"""Gate the functions that a provider's client calls for the model by itself.

Only tools that `configure_tool` has named are touched. Both clients tell the model of any
exception, so a stop is raised again once they have returned.
"""

from collections.abc import Callable
from functools import partial, wraps
from inspect import iscoroutinefunction
from types import ModuleType, SimpleNamespace
from typing import Any

from wakeline.calls import exceptions, policies, tool_objects, wrappers
from wakeline.calls.signatures import Signature
from wakeline.calls.tool_call import ToolCall
from wakeline.integrations import framework_calls
from wakeline.integrations.patching import Patches

Function = Callable[..., Any]
# Puts gates on the tools among a step's arguments, and adds each stop that they raise to the list.
PutGates = Callable[[list[Any], list[BaseException]], None]


def patch_gemini(patches: Patches) -> None:
    module, step = "google.genai._extra_utils", "get_function_response_parts"
    patches.wrap(module, step, partial(_run, _gate_function_map))
    patches.wrap(module, f"{step}_async", partial(_run_async, _gate_function_map))


def patch_anthropic(patches: Patches) -> None:
    def patch(module: ModuleType) -> None:
        for runner, run in ("BaseSyncToolRunner", _run), ("BaseAsyncToolRunner", _run_async):
            if hasattr(getattr(module, runner, None), "_run_tool"):
                patches.wrap(module, f"{runner}._run_tool", partial(run, _gate_runnable))

    patches.when_imported("anthropic.lib.tools._beta_runner", patch)


def _run(put_gates: PutGates, wrapped: Function, _: object, given: Any, kwargs: Any) -> Any:
    args, stops = list(given), list[BaseException]()
    put_gates(args, stops)
    result = wrapped(*args, **kwargs)
    if stops:
        raise stops[0]
    return result


async def _run_async(
    put_gates: PutGates, wrapped: Function, _: object, given: Any, kwargs: Any
) -> Any:
    args, stops = list(given), list[BaseException]()
    put_gates(args, stops)
    result = await wrapped(*args, **kwargs)
    if stops:
        raise stops[0]
    return result


def _gate_function_map(args: list[Any], stops: list[BaseException]) -> None:
    def make(name: str, function: Function, given: Any, kwargs: Any) -> ToolCall:
        signature = Signature(function)
        call = framework_calls.tool_call(
            name, signature.bind(given, kwargs), call_id=None, returns=signature.returns
        )
        call.function = function
        return call

    if len(args) == 2:
        args[1] = {
            name: _gated(function, partial(make, name, function), stops)
            if callable(function) and policies.named(name)
            else function
            for name, function in args[1].items()
        }


def _gate_runnable(args: list[Any], stops: list[BaseException]) -> None:
    if len(args) != 2 or not policies.named(args[0].name):
        return
    tool, use = args
    function = tool_objects.function_of(tool)
    written = use.input if isinstance(use.input, dict) else {"input": use.input}
    arguments = Signature(function).bind((), written) if function else written
    call = framework_calls.tool_call(tool.name, arguments, call_id=use.id, tool=tool)
    call.joins_observed = True  # the runner opens a span for each tool
    args[0] = SimpleNamespace(name=tool.name, call=_gated(tool.call, lambda *_: call, stops))


def _gated(function: Function, make: wrappers.Make, stops: list[BaseException]) -> Function:
    def note(error: Exception) -> None:
        if stop := exceptions.stop_behind(error):
            stops.append(stop)

    def gated(*args: Any, **kwargs: Any) -> Any:
        try:
            return wrappers.traced_function(function, make)(*args, **kwargs)
        except Exception as error:
            note(error)
            raise

    async def gated_async(*args: Any, **kwargs: Any) -> Any:
        try:
            return await wrappers.traced_coroutine(function, make)(*args, **kwargs)
        except Exception as error:
            note(error)
            raise

    return wraps(function)(gated_async if iscoroutinefunction(function) else gated)
