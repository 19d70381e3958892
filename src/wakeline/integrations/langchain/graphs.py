"""LangGraph. A graph is a workflow, or an agent if `create_agent` made it; a node is a phase."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import ModuleType
from typing import Any

from wakeline._runtime.faults import contained
from wakeline._runtime.settings import settings
from wakeline.calls import exceptions, wrappers
from wakeline.calls.call import Call, Outcome
from wakeline.calls.resumption import Resumption
from wakeline.calls.run_call import INTERRUPTED, RunCall, resumable_around
from wakeline.gates import approval_state
from wakeline.integrations import stops, timeouts
from wakeline.integrations.framework_calls import Step, guarded
from wakeline.integrations.langchain import stopped_threads
from wakeline.integrations.langchain.base_tool import raised_stops
from wakeline.integrations.patching import Patches
from wakeline.pipeline import scope
from wakeline.pipeline.records import MAX_NAME_LENGTH, CallRecord, LiveRun
from wakeline.schema.enums import ExecutionStatus, Kind
from wakeline.schema.errors import ApprovalDenied, ApprovalRequired, RunStopped

UNNAMED = "LangGraph"
AGENT_CHANNEL = "jump_to"  # part of the state of every graph that `create_agent` makes
STOPPED = "__wakeline_stopped"  # in the configuration of a task that a gate has stopped
HIDDEN = "langsmith:hidden"  # the tag of LangGraph's own nodes, such as `__start__`


def patch(patches: Patches) -> None:
    def patch_graphs(main: ModuleType) -> None:
        # Every way to run a graph ends in one of these two.
        for name, trace in (
            ("stream", wrappers.traced_generator),
            ("astream", wrappers.traced_async_generator),
        ):
            patches.wrap(main, f"Pregel.{name}", partial(_stream, main, trace))
        for module, name, wrapper in (
            ("_runner", "run_with_retry", guarded(partial(_node, _run_task))),
            ("_runner", "arun_with_retry", guarded(partial(_node, _run_task_async))),
            ("_retry", "_should_retry_on", stops.never_retried),
            ("_loop", "PregelLoop._first", stopped_threads.take_input),
            ("_loop", "SyncPregelLoop.__exit__", _leave_loop),
            ("_loop", "AsyncPregelLoop.__aexit__", _leave_loop),
        ):
            patches.wrap(f"langgraph.pregel.{module}", name, wrapper)
        if hasattr(main.PregelRunner, "_should_route_to_error_handler"):  # not in older releases
            patches.wrap(main.PregelRunner, "_should_route_to_error_handler", _may_handle)
        retry = sys.modules["langgraph.pregel._retry"]
        if hasattr(retry, "_run_timeout_watchdog"):
            patches.wrap(retry, "_run_timeout_watchdog", _run_timeout)
            patches.wrap(retry, "_TimedAttemptScope.wait_for_idle_timeout", _idle_timeout)

    def patch_tool_node(module: ModuleType) -> None:
        patches.wrap(module, "ToolNode._run_one", _run_tool)
        patches.wrap(module, "ToolNode._arun_one", _run_tool_async)
        patches.wrap(module, "_handle_tool_error", stops.never_handled)

    patches.when_imported("langgraph.pregel.main", patch_graphs)
    patches.when_imported("langgraph.prebuilt.tool_node", patch_tool_node)


def _stream(main: ModuleType, trace: Any, wrapped: Any, graph: Any, args: Any, kwargs: Any) -> Any:
    def make(*_: object) -> RunCall:
        with contained("reading how a graph is run"):
            return _graph_run(main, graph, args, kwargs)
        return RunCall(Kind.WORKFLOW, UNNAMED, framework=True, resumption=Resumption())

    return trace(wrapped, make)(*args, **kwargs)


def _graph_run(main: ModuleType, graph: Any, args: Any, kwargs: Any) -> RunCall:
    given = args[0] if args else kwargs.get("input")
    config = main.ensure_config(graph.config, args[1] if len(args) > 1 else kwargs.get("config"))
    options = config.get("configurable", {})
    is_subgraph = "__pregel_task_id" in options
    name = config.get("run_name") or graph.get_name()
    if name == UNNAMED and type(graph) is main.Pregel and len(graph.nodes) == 1:
        (name,) = graph.nodes  # an `@entrypoint` function
    elif name == UNNAMED and is_subgraph:
        name = config.get("metadata", {}).get("langgraph_node", name)
    thread = options.get("thread_id")
    thread = None if thread is None else str(thread)
    is_saved = not is_subgraph and (graph.checkpointer or options.get("__pregel_checkpointer"))
    resuming = options.get("__pregel_resuming", given is None or isinstance(given, main.Command))
    call = RunCall(
        Kind.AGENT if AGENT_CHANNEL in graph.channels else Kind.WORKFLOW,
        str(name),
        framework=True,
        resumption=Resumption(
            thread if is_saved else None, resuming=resuming, may_resume=stops.may_be_continuing()
        ),
        arguments={"input": given} if settings.content_on_spans else None,
    )
    call.label(conversation_id=thread and thread[:MAX_NAME_LENGTH], user_id=None)
    return call


def _note_interrupt(error: object, where: CallRecord | None) -> None:
    if type(error).__name__ == "GraphInterrupt" and (graph := resumable_around(where)):
        graph.ending = INTERRUPTED


def _leave_loop(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    """The outermost graph swallows an interrupt here, and returns as usual."""
    graph = resumable_around(scope.current())
    _note_interrupt(args[1], graph)
    if settings.content_on_spans and graph:
        graph.at_end(partial(_with_output, graph, loop))
    return wrapped(*args, **kwargs)


def _with_output(graph: RunCall, loop: Any, error: BaseException | None, result: Any) -> Outcome:
    """LangGraph's loop has the output once it has ended."""
    output = getattr(loop, "output", None)
    is_paused = graph.ending and (error is None or isinstance(error, GeneratorExit))
    return error, result if output is None or is_paused else output


def _node(run: Any, step: Step, _: Any, args: Any, kwargs: Any) -> Step:
    task = args[0]
    if HIDDEN in (task.config.get("tags") or ()):
        return step
    return partial(stops.within, partial(_noting_a_stop, task), run, task.name, step)


@contextmanager
def _noting_a_stop(task: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if exceptions.stop_behind(error):
            task.config["configurable"][STOPPED] = True
        raise


def _node_call(name: str) -> Call:
    node = Call(Kind.PHASE, name)
    node.place()
    if run := node.run:
        node.at_end(partial(_end_node, node, run, frozenset(run.passed)))
    return node


def _end_node(
    node: Call, run: LiveRun, passed_before: frozenset[str], error: BaseException | None, _: Any
) -> None:
    if error is None or exceptions.status_of(error) is ExecutionStatus.COMPLETED:
        return
    if not isinstance(error, ApprovalDenied):
        # LangGraph will run it again from its top, and its approved calls must replay.
        for approval_id in run.passed - passed_before:
            approval_state.unmark_passed(run, approval_id)
    # A caller that stops reading at the interrupt never lets the graph see it.
    _note_interrupt(error, node)


def _run_task(name: str, step: Step) -> Any:
    return wrappers.called_as(_node_call(name), step)


async def _run_task_async(name: str, step: Step) -> Any:
    node = _node_call(name)
    try:
        return await wrappers.awaited_as(node, step)
    except ApprovalRequired:
        if (graph := resumable_around(node)) and graph.resumption:
            await graph.resumption.let_tools_finish(node)
        raise


async def _run_timeout(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
    async with timeouts.timeout(args[0]):
        await asyncio.Event().wait()


async def _idle_timeout(wrapped: Any, attempt: Any, args: Any, kwargs: Any) -> None:
    """A node is not idle while it waits for a person."""
    node = scope.current()
    while True:
        waited = node and node.seconds_waited
        try:
            return await wrapped(*args, **kwargs)  # type: ignore[no-any-return]
        except TimeoutError:
            if waited == (node and node.seconds_waited):
                raise
            attempt.touch()


def _may_handle(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """A stopped node has not failed, so it is not given to its `error_handler`."""
    return STOPPED not in args[0].config["configurable"] and wrapped(*args, **kwargs)


@contextmanager
def _stops_get_through() -> Iterator[None]:
    """A stop that became a tool's error message would be saved as that call's result."""
    raised: list[RunStopped] = []
    token = raised_stops.set(raised)
    try:
        yield
    finally:
        with suppress(ValueError):  # a pending coroutine is collected in another context
            raised_stops.reset(token)
    if raised:
        raise raised[-1]


def _run_tool(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    with _stops_get_through():
        return wrapped(*args, **kwargs)


async def _run_tool_async(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    with _stops_get_through():
        return await wrapped(*args, **kwargs)
