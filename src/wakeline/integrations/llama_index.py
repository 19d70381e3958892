"""LlamaIndex. Its dispatcher swallows what a handler raises, so no handler can be a gate."""

import dataclasses
import json
import sys
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from functools import partial
from types import ModuleType
from typing import Any

from wakeline.plugins import Patches, Request, Retrieval, Run, Tool, cover, is_refusal
from wakeline.schema.errors import ApprovalDenied

_AGENTS = "llama_index.core.agent.workflow"
_LOOP = "workflows.runtime.control_loop"
_LEAST_EXTENSION = 0.05  # seconds
_current: ContextVar[Run | None] = ContextVar("wakeline.llama_index_run", default=None)
# The memory that an agent is about to put its question in, and its context's store
_starting: ContextVar[Any] = ContextVar("wakeline.llama_index_memory", default=(None, None))


def patch(patches: Patches) -> None:
    def patch_tools(module: ModuleType) -> None:
        patches.wrap_overrides(module.AsyncBaseTool, "call", _use_tool, gate=True)
        patches.wrap_overrides(module.AsyncBaseTool, "acall", _use_tool_async, gate=True)

    def patch_agents(module: ModuleType) -> None:
        from llama_index.core.memory import BaseMemory

        for method in "_get_response", "_get_streaming_response":
            patches.wrap_overrides(module.BaseWorkflowAgent, method, _ask_model)
        for kind in module.BaseWorkflowAgent, module.AgentWorkflow:
            patches.wrap(kind, "_get_llm_response", _ask_model)
            patches.wrap(kind, "_init_context", _start_afresh)
        patches.wrap_overrides(BaseMemory, "aput", _put_once)

    def patch_retrievers(module: ModuleType) -> None:
        patches.wrap_overrides(module.BaseRetriever, "retrieve", _retrieve)
        patches.wrap_overrides(module.BaseRetriever, "aretrieve", _retrieve)

    for word in "llama_index", "llamaindex":
        cover(patches, word)
    patches.when_imported("llama_index.core.tools.types", patch_tools)
    patches.when_imported("llama_index.core.base.base_retriever", patch_retrievers)
    patches.when_imported(_AGENTS, patch_agents)
    patches.wrap_later("llama_index.core.tools.calling", "call_tool", _call_tool)
    patches.wrap_later("llama_index.core.tools.calling", "acall_tool", _call_tool_async)
    patches.wrap("workflows.plugins.basic", "BasicRuntime.get_or_register", _register)
    patches.wrap(f"{_LOOP}.runner", "_ControlLoopRunner.pop_due_ticks", _extend_timeout)
    patches.wrap(f"{_LOOP}.runner", "_decide_retry_delay", _unless_refused)
    patches.wrap(f"{_LOOP}.reduce", "_schedule_retry_or_route_failure", _past_error_handlers)


def _extend_timeout(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    """A workflow's timeout comes later by the time that it has waited for a person."""
    due, run = wrapped(*args, **kwargs), _current.get()
    for tick in [each for each in due if type(each).__name__ == "TickTimeout"]:
        extended = vars(loop).get("_wakeline_extended", 0)
        if run and run.seconds_waited > extended:
            more = max(run.seconds_waited - extended, _LEAST_EXTENSION)
            loop._wakeline_extended = extended + more
            loop.schedule_tick(tick, at_time=args[0] + more)
            due.remove(tick)
    return due


def _unless_refused(wrapped: Any, _: object, args: Any, kwargs: Any) -> Any:
    return None if is_refusal(kwargs["exception"]) else wrapped(*args, **kwargs)


def _is_stop(error: BaseException) -> bool:
    return is_refusal(error) and not isinstance(error, ApprovalDenied)


def _past_error_handlers(wrapped: Any, _: object, args: Any, kwargs: Any) -> Any:
    """For a stop, each `@catch_error` step has used up its recoveries."""
    if _is_stop(args[0].exception):
        handlers = kwargs["state"].config.catch_error_handlers
        kwargs["this_execution"] = execution = copy(kwargs["this_execution"])
        execution.recovery_counts = dict.fromkeys(handlers, sys.maxsize)
    return wrapped(*args, **kwargs)


def _register(wrapped: Any, runtime: Any, args: Any, kwargs: Any) -> Any:
    """`run()` only starts a task. This gives the function that the task awaits."""
    found = wrapped(*args, **kwargs)
    return dataclasses.replace(found, workflow_run_fn=partial(_run, runtime, found))


async def _run(runtime: Any, found: Any, state: Any, start: Any = None, tags: Any = None) -> Any:
    from workflows.events import StopEvent

    workflow, begun = found.workflow, False
    is_agent = hasattr(workflow, "take_step")
    run = Run(
        workflow.name if is_agent else type(workflow).__name__,
        input=start and (start.get("user_msg") or start),
        workflow=not is_agent,
    )

    async def work() -> Any:
        nonlocal begun
        begun = True
        _current.set(run)
        return await found.workflow_run_fn(state, start, tags)

    def read(stop: Any) -> None:
        run.output(getattr(stop.result, "response", stop.result))

    try:
        return await run.wrap(work, read)()
    finally:
        if not begun:  # or `stream_events()` would wait for ever
            await runtime.get_internal_adapter(workflow).write_to_event_stream(StopEvent())


async def _start_afresh(wrapped: Any, _: object, args: Any, kwargs: Any) -> None:
    """A stopped run leaves its unfinished turns in the context, and its question in the memory."""
    await wrapped(*args, **kwargs)
    store = args[0].store
    for turns in "scratchpad", "current_reasoning", "current_tool_calls":
        if await store.get(turns, default=None):
            await store.set(turns, [])
    _starting.set((await store.get("memory"), store))


async def _put_once(wrapped: Any, memory: Any, args: Any, kwargs: Any) -> Any:
    starting, store = _starting.get()
    if starting is memory and args:
        _starting.set((None, None))
        history = await memory.aget_all()
        for at, earlier in reversed(list(enumerate(history))):
            if earlier.role == args[0].role == "user" and earlier.blocks == args[0].blocks:
                return await _follow_handoffs(history[at:], store)
            # A handoff saves its turns before the question has an answer.
            asks_for_tools = any(block.block_type == "tool_call" for block in earlier.blocks)
            if earlier.role != "tool" and not asks_for_tools:
                break
    return await wrapped(*args, **kwargs)


async def _follow_handoffs(turns: list[Any], store: Any) -> None:
    """A new context would start with the root agent, though the memory has it hand the work on."""
    done = await store.get("handoff_output_prompt", default="")
    results = [turn.content or "" for turn in turns if turn.role == "tool"]
    for block in (block for turn in turns for block in turn.blocks):
        if done and block.block_type == "tool_call" and block.tool_name == "handoff":
            with suppress(ValueError, LookupError, TypeError):  # then it handed nothing on
                given = block.tool_kwargs
                given = json.loads(given) if isinstance(given, str) else given
                if any(result.startswith(done.format(**given)) for result in results):
                    await store.set("current_agent_name", given["to_agent"])


def _raise_stop(output: Any) -> Any:
    """Outside an agent, a tool's error is returned as text."""
    error = getattr(output, "exception", None)
    if error and _is_stop(error):
        raise error
    return output


def _call_tool(wrapped: Any, _: object, args: Any, kwargs: Any) -> Any:
    return _raise_stop(wrapped(*args, **kwargs))


async def _call_tool_async(wrapped: Any, _: object, args: Any, kwargs: Any) -> Any:
    return _raise_stop(await wrapped(*args, **kwargs))


class _Use:
    """A `ToolOutput` does not come back equal from JSON, so what the model reads of it is kept."""

    def __init__(self, tool: Any, args: Any, kwargs: Any) -> None:
        from llama_index.core.base.llms.types import ContentBlock

        fields = tool.metadata.get_parameters_dict()["properties"] if args else {}
        given = dict(zip(fields, args, strict=True)) if len(fields) == len(args) else {"args": args}
        self._given = {**getattr(tool, "partial_params", {}), **given, **kwargs}
        self._given.pop(getattr(tool, "ctx_param_name", None), None)
        self._name, self._output = tool.metadata.get_name(), None
        function, returns = getattr(tool, "real_fn", None), str | list[ContentBlock]
        self.step = Tool(self._name, self._given, function=function, returns=returns)

    def keep(self, output: Any) -> Any:
        self._output = output
        is_text = all(block.block_type == "text" for block in output.blocks)
        return output.content if is_text else output.blocks

    def output(self, kept: Any) -> Any:
        from llama_index.core.tools import ToolOutput

        if self._output and isinstance(kept, str) and kept != self._output.content:
            self._output.content = kept  # with a note of a correction
        said = {"content" if isinstance(kept, str) else "blocks": kept}
        return self._output or ToolOutput(
            self._name, raw_input=self._given, raw_output=kept, **said
        )


def _use_tool(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    use = _Use(tool, args, kwargs)
    return use.output(use.step.wrap(lambda **given: use.keep(wrapped(*args, **given)))(**kwargs))


async def _use_tool_async(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    async def work(**given: Any) -> Any:
        return use.keep(await wrapped(*args, **given))

    use = _Use(tool, args, kwargs)
    return use.output(await use.step.wrap(work)(**kwargs))


def _retrieve(wrapped: Any, retriever: Any, args: Any, kwargs: Any) -> Any:
    asked = args[0] if args else kwargs.get("str_or_query_bundle")
    retrieval = Retrieval(type(retriever).__name__, query=getattr(asked, "query_str", asked))

    def read(nodes: Any) -> None:
        retrieval.documents([_document(each) for each in nodes])

    return retrieval.wrap(wrapped, read)(*args, **kwargs)


def _document(found: Any) -> dict[str, Any]:
    return {
        "id": found.node_id,
        "score": getattr(found, "score", None),
        "content": found.get_content(),
        "metadata": found.metadata,
    }


def _ask_model(wrapped: Any, owner: Any, args: Any, kwargs: Any) -> Any:
    llm = (owner if hasattr(owner, "llm") else args[2]).llm  # a workflow is given the agent
    request = Request(llm.metadata.model_name)

    def read(reply: Any) -> None:
        counts = (reply[0] if isinstance(reply, tuple) else reply).additional_kwargs
        request.usage(counts.get("prompt_tokens"), counts.get("completion_tokens"))

    return request.wrap(wrapped, read)(*args, **kwargs)
