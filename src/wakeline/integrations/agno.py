"""Agno. Its hooks must be added to each agent, and it swallows what they raise."""

import inspect
from functools import partial
from types import ModuleType
from typing import Any

import wrapt

from wakeline.plugins import Patches, Phase, Request, Run, Tool, cover

_LOOPS = ("_run", "_arun", "_continue_run", "_acontinue_run")
_WORKFLOW_LOOPS = ("_execute", "_aexecute", "_continue_execute", "_acontinue_execute")


def patch(patches: Patches) -> None:
    def patch_models(module: ModuleType) -> None:
        for method in "invoke", "ainvoke", "invoke_stream", "ainvoke_stream":
            patches.wrap_overrides(module.Model, method, _ask_model)

    cover(patches, ".agno")
    for form in "", "_stream":
        for loop in _LOOPS:
            for owner in "agent", "team":
                patches.wrap_later(f"agno.{owner}._run", loop + form, partial(_run, owner))
        for loop in _WORKFLOW_LOOPS:
            name = f"Workflow.{loop}{form}"
            patches.wrap_later("agno.workflow.workflow", name, partial(_run, "workflow"))
    for method in "_call_custom_function", "_acall_custom_function":
        patches.wrap_later("agno.workflow.step", f"Step.{method}", _take_step)
    for method in "execute", "aexecute":
        patches.wrap_later("agno.tools.function", f"FunctionCall.{method}", _use_tool, gate=True)
    patches.when_imported("agno.models.base", patch_models)


def _run(kind: str, wrapped: Any, workflow: Any, args: Any, kwargs: Any) -> Any:
    # Agno neither retries a cancelled run nor puts it in the history of the session's next.
    from agno.exceptions import RunCancelledException

    given = inspect.signature(wrapped).bind(*args, **kwargs).arguments
    response = given.get("run_response") or given.get("workflow_run_response")
    context = given["run_context"]
    run_id = given.get("run_id") or getattr(response, "run_id", context.run_id)
    run = Run(
        (workflow or given[kind]).name or kind,
        input=getattr(response, "input", None),
        workflow=kind != "agent",
        conversation_id=context.session_id,
        user_id=context.user_id,
        stop_as=RunCancelledException,
        resumes=run_id if "continue" in wrapped.__name__ else None,
    )

    def read(value: Any) -> None:
        """Agno returns from a run that has failed. A stream's events may be a member's."""
        if getattr(value, "run_id", None) != run_id and hasattr(value, "event"):
            return
        outcome = value if hasattr(value, "status") else response
        said = getattr(outcome, "status", None) or getattr(value, "event", "")
        state = str(getattr(said, "value", said)).lower()
        if state.endswith("error"):
            run.fail("error")
        elif state.endswith("cancelled"):
            run.cancel()
        elif state.endswith("paused"):
            run.pause(value.run_id)
        elif state.endswith("completed"):
            run.output(getattr(outcome or value, "content", None))

    return run.wrap(wrapped, read)(*args, **kwargs)


def _take_step(wrapped: Any, step: Any, args: Any, kwargs: Any) -> Any:
    """A step's function is tried again after any error, and would ask a person who has said no."""
    function, given, *rest = args
    denials = vars(given).setdefault("_wakeline_denials", {})
    if id(step) in denials:
        raise denials[id(step)]
    if not (inspect.isroutine(function) or isinstance(function, partial)):
        function = function.__call__
    phase = Phase(step.name or "step", on_denial=partial(denials.__setitem__, id(step)))
    return wrapped(phase.wrap(function), given, *rest, **kwargs)


def _use_tool(wrapped: Any, call: Any, args: Any, kwargs: Any) -> Any:
    """The gates stand at the function itself, since a tool hook may change the arguments."""

    def gated(function: Any, _: object, args: Any, kwargs: Any) -> Any:
        asked = {name: kwargs[name] for name in call.arguments or () if name in kwargs}
        tool = Tool(call.function.name, asked, function=function, call_id=call.call_id)

        def generator(*args: Any, **kwargs: Any) -> Any:
            yield from function(*args, **kwargs)

        # Agno's validation makes a generator look like a plain function.
        is_generator = inspect.isgeneratorfunction(inspect.unwrap(function))
        return tool.wrap(generator if is_generator else function)(*args, **kwargs)

    if entrypoint := call.function.entrypoint:
        call.function = call.function.model_copy()  # the run's other calls share it
        call.function.entrypoint = wrapt.FunctionWrapper(entrypoint, gated)
    return wrapped(*args, **kwargs)


def _ask_model(wrapped: Any, model: Any, args: Any, kwargs: Any) -> Any:
    request = Request(model.id, provider=model.provider)

    def read(reply: Any) -> None:
        if usage := reply.response_usage:
            sent, cached = usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens
            request.usage(
                sent + cached if cached > sent else sent,  # some providers count the cache apart
                usage.output_tokens,
                cache_read=usage.cache_read_tokens or None,
                cache_write=usage.cache_write_tokens or None,
            )

    return request.wrap(wrapped, read)(*args, **kwargs)
