"""Awaitable forms of the functions that wait for the store or the disk, under the same names.

Each does its work on a thread. Cancelling the caller ends the wait, and not work that has begun.
"""

from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import wakeline
from wakeline.events import loops
from wakeline.gates.checkpoints import checkpoint_async as checkpoint

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _awaitable(function: Callable[_P, _T]) -> Callable[_P, Coroutine[Any, Any, _T]]:
    @wraps(function, assigned=("__name__", "__qualname__", "__doc__"))
    async def on_a_thread(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        return await loops.in_thread(partial(function, *args, **kwargs))

    return on_a_thread


abort = _awaitable(wakeline.abort)
agent_stats = _awaitable(wakeline.agent_stats)
approve = _awaitable(wakeline.approve)
cleanup = _awaitable(wakeline.cleanup)
commit = _awaitable(wakeline.commit)
compare = _awaitable(wakeline.compare)
costs = _awaitable(wakeline.costs)
deny = _awaitable(wakeline.deny)
diff = _awaitable(wakeline.diff)
disable = _awaitable(wakeline.disable)
enable = _awaitable(wakeline.enable)
escalate = _awaitable(wakeline.escalate)
failures = _awaitable(wakeline.failures)
flush = _awaitable(wakeline.flush)
forget = _awaitable(wakeline.forget)
get_trace = _awaitable(wakeline.get_trace)
inspect = _awaitable(wakeline.inspect)
list_approvals = _awaitable(wakeline.list_approvals)
list_commits = _awaitable(wakeline.list_commits)
list_disabled = _awaitable(wakeline.list_disabled)
list_limits = _awaitable(wakeline.list_limits)
list_runs = _awaitable(wakeline.list_runs)
pause = _awaitable(wakeline.pause)
preflight = _awaitable(wakeline.preflight)
record_change = _awaitable(wakeline.record_change)
record_outcome = _awaitable(wakeline.record_outcome)
remove_limit = _awaitable(wakeline.remove_limit)
resume = _awaitable(wakeline.resume)
rollback = _awaitable(wakeline.rollback)
score = _awaitable(wakeline.score)
set_limit = _awaitable(wakeline.set_limit)
shutdown = _awaitable(wakeline.shutdown)
top_agents = _awaitable(wakeline.top_agents)
workflow_stats = _awaitable(wakeline.workflow_stats)

__all__ = [
    "abort",
    "agent_stats",
    "approve",
    "checkpoint",
    "cleanup",
    "commit",
    "compare",
    "costs",
    "deny",
    "diff",
    "disable",
    "enable",
    "escalate",
    "failures",
    "flush",
    "forget",
    "get_trace",
    "inspect",
    "list_approvals",
    "list_commits",
    "list_disabled",
    "list_limits",
    "list_runs",
    "pause",
    "preflight",
    "record_change",
    "record_outcome",
    "remove_limit",
    "resume",
    "rollback",
    "score",
    "set_limit",
    "shutdown",
    "top_agents",
    "workflow_stats",
]
