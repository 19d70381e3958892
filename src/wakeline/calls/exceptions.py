"""What an exception means. Many are control flow, and no failure."""

from collections.abc import Iterator

from wakeline.pipeline.records import LiveRun, live
from wakeline.schema.enums import ExecutionStatus
from wakeline.schema.errors import RunAborted, RunStopped

MAX_CHAIN = 100

_PAUSE, _NORMAL = ExecutionStatus.STOPPED, ExecutionStatus.COMPLETED
_VERDICTS = {
    ("agents", f"{guarded}GuardrailTripwireTriggered")
    for guarded in ("Input", "Output", "ToolInput", "ToolOutput")
}
# By package and class name, since no framework may be imported to find out.
_MEANINGS = {
    ("builtins", "GeneratorExit"): _NORMAL,
    ("builtins", "KeyboardInterrupt"): ExecutionStatus.CANCELLED,
    ("asyncio", "CancelledError"): ExecutionStatus.CANCELLED,
    ("concurrent", "CancelledError"): ExecutionStatus.CANCELLED,
    ("trio", "Cancelled"): ExecutionStatus.CANCELLED,
    ("wakeline", "RunStopped"): _PAUSE,
    ("wakeline", "ApprovalDenied"): _PAUSE,
    ("wakeline", "Interrupted"): _PAUSE,
    ("langgraph", "ParentCommand"): _NORMAL,
    ("langgraph", "GraphBubbleUp"): _PAUSE,
    ("pydantic_ai", "ApprovalRequired"): _PAUSE,
    ("pydantic_ai", "CallDeferred"): _PAUSE,
    ("pydantic_ai", "RetryModelRequest"): _NORMAL,
    ("pydantic_ai", "SkipModelRequest"): _NORMAL,
    ("pydantic_ai", "SkipToolExecution"): _NORMAL,
    ("pydantic_ai", "SkipToolValidation"): _NORMAL,
    ("strands", "InterruptException"): _PAUSE,
    ("google", "NodeInterruptedError"): _PAUSE,
    **dict.fromkeys(_VERDICTS, _PAUSE),
}


class Interrupted(Exception):
    """Never raised: `finish` is given one when a framework pauses a call without an exception."""


def status_of(error: BaseException) -> ExecutionStatus:
    if isinstance(error, SystemExit) and not error.code:
        return _NORMAL
    for kind in type(error).__mro__:
        if status := _MEANINGS.get(_known_as(kind)):
            return status
    return _PAUSE if stop_behind(error) else ExecutionStatus.FAILED


def is_verdict(error: BaseException) -> bool:
    """Whether it is a framework's way to say that a guardrail has ended the run."""
    return any(_known_as(kind) in _VERDICTS for kind in type(error).__mro__)


def _known_as(kind: type) -> tuple[str, str]:
    return kind.__module__.partition(".")[0], kind.__name__


def stop_behind(error: BaseException, run: LiveRun | None = None) -> RunStopped | None:
    """The stop that `error` is, or that it was wrapped around.

    An `except` block may run a fallback, or continue the run. So a stop that was merely being
    handled when `error` arose counts only while it still holds `run`, by default its own.
    """
    if not isinstance(error, Exception):
        return None
    for each, wrapped in _chain(error):
        if isinstance(each, RunStopped) and (wrapped or _holds(each, run or live.get(each.run_id))):
            return each
    return None


def _holds(stop: RunStopped, run: LiveRun | None) -> bool:
    if run is None:
        return False
    if isinstance(stop, RunAborted) and any(tap.aborted for tap in run.labels.taps):
        return True
    return any(held.args == stop.args for held in run.stops.copy().values())


def _chain(error: BaseException) -> Iterator[tuple[BaseException, bool]]:
    """Each exception behind `error`, and whether it was put there on purpose."""
    found = [(error, True)]
    for each, wrapped in found:
        yield each, wrapped
        if len(found) < MAX_CHAIN:
            if isinstance(each, BaseExceptionGroup):
                found.extend((member, wrapped) for member in each.exceptions)
            elif each.__cause__ is not None:
                found.append((each.__cause__, wrapped))
            elif each.__context__ is not None and not each.__suppress_context__:
                found.append((each.__context__, False))


def type_name(error: BaseException) -> str:
    return type(error).__qualname__
