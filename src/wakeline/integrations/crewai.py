"""CrewAI. It swallows what a hook raises, and then runs the tool."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import crewai
from crewai.flow import HumanFeedbackPending, runtime
from crewai.tools import BaseTool
from crewai.tools.structured_tool import CrewStructuredTool
from crewai.tools.tool_failure import ToolFailure
from crewai.types.usage_metrics import UsageMetrics
from crewai.utilities.agent_utils import is_inside_event_loop
from crewai.utilities.string_utils import sanitize_tool_name

from wakeline.plugins import Patches, Request, Run, Tool, cover, hold_timeouts
from wakeline.schema.errors import ApprovalDenied

# A model adds each reply's usage to a total that all of its requests share.
_request: ContextVar[Request | None] = ContextVar("wakeline.crewai_request", default=None)


class _Stop(BaseException):
    """An agent retries any other exception, or reports it as its tool's failure."""


def patch(patches: Patches) -> None:
    cover(patches, "crewai")
    for method in "kickoff", "akickoff":
        patches.wrap(crewai.Crew, method, _run_crew)
    for method in "kickoff_for_each", "kickoff_for_each_async", "akickoff_for_each":
        patches.wrap(crewai.Crew, method, _run_batch)
    for method in "kickoff_async", "resume_async":  # the blocking forms call these
        patches.wrap(runtime.Flow, method, _run_flow)
    hold_timeouts(patches, "crewai.agent.core")
    for method in "execute_task", "aexecute_task", "kickoff", "kickoff_async":
        patches.wrap(crewai.Agent, method, _run_agent)
    for method in "run", "arun":
        patches.wrap_overrides(BaseTool, method, _use_tool, gate=True)
    patches.wrap(CrewStructuredTool, "invoke", _invoke_tool, gate=True)
    patches.wrap(CrewStructuredTool, "ainvoke", _invoke_tool_async, gate=True)
    patches.wrap_overrides(crewai.BaseLLM, "call", _ask_model)
    patches.wrap_overrides(crewai.BaseLLM, "acall", _ask_model_async)
    patches.wrap(crewai.BaseLLM, "_track_token_usage_internal", _count_tokens)


def _as_run(name: str, wrapped: Any, given: object, *, workflow: bool = False) -> Any:
    # A crew retries nothing, and would wait for ever for a task's thread that a `_Stop` had ended.
    run = Run(name, input=given, workflow=workflow, stop_as=None if workflow else _Stop)
    return run.wrap(wrapped, lambda result: run.output(getattr(result, "raw", result)))


def _run_crew(wrapped: Any, crew: Any, args: Any, kwargs: Any) -> Any:
    if crew.stream:  # it calls itself again when the stream is read
        return wrapped(*args, **kwargs)
    given = args[0] if args else kwargs.get("inputs")
    return _as_run(crew.name or "crew", wrapped, given, workflow=True)(*args, **kwargs)


def _run_batch(wrapped: Any, crew: Any, args: Any, kwargs: Any) -> Any:
    """One run around all, or a continued batch would give a later input's run to its first."""
    if crew.stream:
        return wrapped(*args, **kwargs)
    return Run(f"{crew.name or 'crew'} batch", workflow=True).wrap(wrapped)(*args, **kwargs)


def _run_flow(wrapped: Any, flow: Any, args: Any, kwargs: Any) -> Any:
    is_resuming = wrapped.__name__ == "resume_async"
    # Agents and memories are flows inside. One that streams calls itself again when it is read.
    if flow.is_crewai_internal or (flow.stream and not is_resuming):
        return wrapped(*args, **kwargs)
    run = Run(
        flow.name or type(flow).__name__,
        input=args[0] if args else kwargs.get("inputs"),
        workflow=True,
        resumes=flow.flow_id if is_resuming else None,
    )

    def read(result: Any) -> None:
        if isinstance(result, HumanFeedbackPending):
            run.pause(result.context.flow_id)
        else:
            run.output(getattr(result, "raw", result))

    return run.wrap(wrapped, read)(*args, **kwargs)


def _run_agent(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    if wrapped.__name__ == "kickoff" and is_inside_event_loop():  # it returns `kickoff_async()`
        return wrapped(*args, **kwargs)
    given = args[0] if args else kwargs.get("task", kwargs.get("messages"))
    work = _as_run(agent.role.strip(), wrapped, getattr(given, "description", given))
    return work(*args, **kwargs)


def _tool(tool: Any, arguments: Any) -> Tool:
    """It goes by the name that the model sees: "Refund Order" is `refund_order`."""
    original = getattr(tool, "_original_tool", None) or tool
    function = getattr(original, "func", None) or original._run
    return Tool(sanitize_tool_name(tool.name), arguments, function=function, aliases=(tool.name,))


def _use_tool(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    arguments = kwargs
    if args:
        names = inspect.signature(getattr(tool, "func", tool._run)).parameters
        arguments = dict(zip(names, args, strict=False)) | kwargs
        if len(arguments) < len(args) + len(kwargs):
            arguments = {"args": args, **kwargs}
    else:
        with suppress(ValueError):  # the tool will refuse them itself
            arguments = tool._validate_kwargs(kwargs)
    return _tool(tool, arguments).wrap(wrapped)(*args, **kwargs)


def _structured(tool: Any, args: Any, kwargs: Any) -> Tool:
    return _tool(tool, tool._parse_args(args[0] if args else kwargs["input"]))


def _invoke_tool(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    """For a model without tool calls of its own. Here CrewAI repeats a call that raises."""
    try:
        return _structured(tool, args, kwargs).wrap(wrapped)(*args, **kwargs)
    except ApprovalDenied as denial:
        return ToolFailure(message=str(denial))


async def _invoke_tool_async(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    try:
        return await _structured(tool, args, kwargs).wrap(wrapped)(*args, **kwargs)
    except ApprovalDenied as denial:
        return ToolFailure(message=str(denial))


@contextmanager
def _asking(llm: Any) -> Iterator[Request]:
    request = Request(llm.model, provider=llm.provider)
    token = _request.set(request)
    try:
        yield request
    finally:
        _request.reset(token)


def _ask_model(wrapped: Any, llm: Any, args: Any, kwargs: Any) -> Any:
    with _asking(llm) as request:
        return request.wrap(wrapped)(*args, **_with_gated_functions(kwargs))


async def _ask_model_async(wrapped: Any, llm: Any, args: Any, kwargs: Any) -> Any:
    with _asking(llm) as request:
        return await request.wrap(wrapped)(*args, **_with_gated_functions(kwargs))


def _with_gated_functions(kwargs: Any) -> Any:
    """A model that is given `available_functions` calls them itself."""

    def gated(name: str, function: Any, /, **arguments: Any) -> Any:
        if isinstance(getattr(function, "__self__", None), BaseTool):
            return function(**arguments)
        return Tool(name, arguments, function=function).wrap(function)(**arguments)

    if functions := kwargs.get("available_functions"):
        functions = {name: partial(gated, name, each) for name, each in functions.items()}
        return {**kwargs, "available_functions": functions}
    return kwargs


def _count_tokens(wrapped: Any, _: object, args: Any, kwargs: Any) -> Any:
    result = wrapped(*args, **kwargs)
    usage = UsageMetrics.from_provider_dict(args[0] if args else kwargs["usage_data"])
    if usage and (request := _request.get()):
        cached = min(usage.cached_prompt_tokens, usage.prompt_tokens)
        request.usage(usage.prompt_tokens, usage.completion_tokens, cache_read=cached or None)
    return result
