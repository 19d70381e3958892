"""A Strands graph that is used again after a stop goes on with the nodes that had not finished.

Its nodes keep their messages, so a finished one would otherwise be given its task twice.
"""

from contextlib import aclosing
from typing import Any, NamedTuple

from wakeline._runtime.faults import contained
from wakeline.calls import exceptions
from wakeline.integrations.framework_calls import Events
from wakeline.pipeline import scope
from wakeline.pipeline.records import LiveRun

_STOPPED = "_wakeline_stopped"
_FINISHED = "_wakeline_finished_nodes"


class _Stopped(NamedTuple):
    run_id: str
    state: Any
    batch: list[Any]  # the nodes that were started together
    finished: list[Any]  # of those


def go_on(graph: Any, run: LiveRun) -> None:
    """Call it when the graph has made a fresh state, and has yet to choose its first nodes."""
    stopped, fresh = vars(graph).pop(_STOPPED, None), graph.state
    if not stopped or stopped.run_id != run.root.id or graph._resume_from_session:
        return
    if stopped.state is not fresh and stopped.state.task == fresh.task:
        graph.state = state = stopped.state
        state.status, state.start_time = fresh.status, fresh.start_time
        state.invocation_context = fresh.invocation_context
        graph._resume_from_session, graph._resume_next_nodes = True, stopped.batch
        vars(graph)[_FINISHED] = stopped.finished


async def run_batch(wrapped: Any, graph: Any, args: Any, kwargs: Any) -> Events:
    batch, state, call = list(args[0]), graph.state, scope.current()
    finished, before = vars(graph).pop(_FINISHED, []), len(state.execution_order)
    left = [node for node in batch if node not in finished]
    try:
        async with aclosing(wrapped(left, *args[1:], **kwargs)) as events:
            async for event in events:
                yield event
    except Exception as error:
        if exceptions.stop_behind(error) and call and call.run:
            with contained("keeping a stopped graph's place"):
                finished += state.execution_order[before:]
                # Or the graph would end as failed, however its nodes go on.
                state.failed_nodes.difference_update(set(batch) - set(finished))
                vars(graph)[_STOPPED] = _Stopped(call.run.root.id, state, batch, finished)
        raise
