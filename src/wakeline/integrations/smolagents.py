"""smolagents. Its one hook fires after a step, when the tool has already run."""

import inspect
import itertools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from copy import copy
from functools import partial, wraps
from typing import Any

import smolagents

from wakeline.plugins import Patches, Request, Run, Tool, cover, hold_timeouts
from wakeline.schema.errors import ApprovalDenied, RunStopped


class _Stop(BaseException):
    """smolagents tells the model of any `Exception`, and the model's own code can catch one."""


# Takes a note to the model. The model's code must get a tool's result as it is.
_tell: ContextVar[Callable[[str], object]] = ContextVar("wakeline.tell", default=lambda _: None)


def patch(patches: Patches) -> None:
    cover(patches, "smolagents")
    patches.wrap(smolagents.MultiStepAgent, "_run_stream", _run)
    patches.wrap_overrides(smolagents.Tool, "__call__", _use_tool, gate=True)
    patches.wrap(smolagents.ToolCallingAgent, "execute_tool_call", _telling_decisions)
    patches.wrap("smolagents.local_python_executor", "evaluate_python_code", _printing_notes)
    patches.wrap("smolagents.local_python_executor", "timeout", _telling_in_its_thread)
    for method in "generate", "generate_stream":
        patches.wrap_overrides(smolagents.Model, method, _ask_model)
    patches.wrap("smolagents.utils", "Retrying.__call__", _not_retrying_stops)
    hold_timeouts(patches, "smolagents.local_python_executor")


def _run(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Iterator[Any]:
    run = Run(agent.name or "agent", input=agent.task, stop_as=_Stop)
    task = len(agent.memory.steps) - 1

    def read(step: Any) -> None:
        if isinstance(step, smolagents.FinalAnswerStep):
            run.output(step.output)

    try:
        yield from run.wrap(wrapped, read)(*args, **kwargs)
    finally:
        if run.stopped:  # the task will be given again
            del agent.memory.steps[task:]


def _use_tool(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    if tool.name == "final_answer":
        return wrapped(*args, **kwargs)
    given = {name: value for name, value in kwargs.items() if name != "sanitize_inputs_outputs"}
    if (
        len(args) == 1
        and not given
        and isinstance(args[0], dict)
        and args[0].keys() <= tool.inputs.keys()
    ):
        given = args[0]
    else:
        given |= dict(zip(_parameters(tool), args, strict=False))

    def use(**now: Any) -> Any:
        """By keyword, so that a person can correct a positional argument too."""
        is_corrected = any(now[name] is not given[name] for name in given)
        return wrapped(**kwargs | now) if is_corrected else wrapped(*args, **kwargs)

    return Tool(tool.name, given, function=_function(tool), tell=_tell.get()).wrap(use)(**given)


def _function(tool: Any) -> Any:
    """What `@tool` was put on, which `forward` calls."""
    closure = inspect.isfunction(tool.forward) and inspect.getclosurevars(tool.forward).nonlocals
    return (closure or {}).get("tool_function", tool.forward)


def _parameters(tool: Any) -> Iterator[str]:
    """Positional arguments go by the order of `forward`, which need not be that of `inputs`."""
    for name, parameter in inspect.signature(tool.forward).parameters.items():
        if name != "self" and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
            yield name
    yield from (f"*{place}" for place in itertools.count())


def _telling(tell: Callable[[str], object], work: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = _tell.set(tell)
    try:
        return work(*args, **kwargs)
    finally:
        _tell.reset(token)


def _printing_notes(wrapped: Any, _: object, args: Any, kwargs: Any) -> Any:
    def tell(note: str) -> None:
        if state := kwargs.get("state"):
            state["_print_outputs"].append(f"{note}\n")

    return _telling(tell, wrapped, *args, **kwargs)


def _telling_in_its_thread(wrapped: Any, _: object, args: Any, kwargs: Any) -> Any:
    limited = wrapped(*args, **kwargs)
    return lambda work: limited(wraps(work)(partial(_telling, _tell.get(), work)))


def _telling_decisions(wrapped: Any, _: object, args: Any, kwargs: Any) -> Any:
    """As an error a denial would come with "Please try again", and lose the turn's results."""
    notes: list[str] = []
    try:
        result = _telling(notes.append, wrapped, *args, **kwargs)
    except smolagents.AgentError as error:
        if isinstance(error.__cause__, ApprovalDenied):
            return str(error.__cause__)
        raise
    is_media = isinstance(result, smolagents.AgentImage | smolagents.AgentAudio)
    return "\n\n".join([str(result), *notes]) if notes and not is_media else result


def _ask_model(wrapped: Any, model: Any, args: Any, kwargs: Any) -> Any:
    request = Request(model.model_id or type(model).__name__)
    counted = [0, 0]  # a stream's counts are to be added up

    def read(reply: Any) -> None:
        if usage := reply.token_usage:
            counted[:] = counted[0] + usage.input_tokens, counted[1] + usage.output_tokens
            request.usage(*counted)

    return request.wrap(wrapped, read)(*args, **kwargs)


def _not_retrying_stops(wrapped: Any, retrying: Any, args: Any, kwargs: Any) -> Any:
    """It takes any message with "429" in it for a rate limit, and a run's id may have that."""
    careful, should_retry = copy(retrying), retrying.retry_predicate or (lambda _: False)
    careful.retry_predicate = lambda error: (
        not isinstance(error, RunStopped) and should_retry(error)
    )
    return wrapped.__func__(careful, *args, **kwargs)
