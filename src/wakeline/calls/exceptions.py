"""What an exception means. Many are control flow, and no failure."""

import re
from asyncio import CancelledError
from collections.abc import Iterator

from wakeline.pipeline.records import LiveRun, live
from wakeline.pipeline.traits import Meaning, known
from wakeline.schema.enums import ExecutionStatus
from wakeline.schema.errors import ApprovalDenied, RunAborted, RunStopped

MAX_CHAIN = 100

_NEVER_SENT = "(Connect|Connection|Pool|Write)Timeout|^(Connect|URL)Error$|^ClientConnector"
_CUT_OFF = (
    *("ReadError", "RemoteProtocolError", "ChunkedEncodingError", "RemoteDisconnected"),
    *("ClientPayloadError", "ServerDisconnectedError"),
    *("ProtocolError", "IncompleteRead", "ConnectionResetError"),
)


class Interrupted(Exception):
    """Never raised: `finish` is given one when a framework pauses a call without an exception."""


class GuardrailTripped(Interrupted):
    """The same, when a guardrail has ended the run."""


def status_of(error: BaseException) -> ExecutionStatus:
    if isinstance(error, SystemExit) and not error.code:
        return ExecutionStatus.COMPLETED
    if meaning := meaning_of(error):
        return meaning.status
    return ExecutionStatus.STOPPED if stop_behind(error) else ExecutionStatus.FAILED


def meaning_of(error: BaseException) -> Meaning | None:
    """None unless its class is control flow."""
    if isinstance(error, RunStopped | ApprovalDenied | Interrupted):
        return Meaning.GUARDRAIL if isinstance(error, GuardrailTripped) else Meaning.PAUSE
    for kind in type(error).__mro__:
        if meaning := known.meaning_of(f"{kind.__module__}.{kind.__name__}"):
            return meaning
    return None


def standing_for(meaning: Meaning) -> BaseException | None:
    """What to give `finish`, when only the name of the real exception is known."""
    kinds = {
        Meaning.PAUSE: Interrupted,
        Meaning.GUARDRAIL: GuardrailTripped,
        Meaning.CANCELLATION: CancelledError,
    }
    return kinds[meaning]() if meaning in kinds else None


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


def was_sent_in_vain(error: BaseException) -> bool:
    """Whether a request went out and its reply never came whole, so that it may be billed.

    Each HTTP library has classes of its own for this, with much the same names.
    """
    timed_out = False
    for each, _ in _chain(error):
        name = type(each).__name__
        if re.search(_NEVER_SENT, name) or isinstance(each, RunStopped):
            return False
        if name.startswith("ReadTimeout") or name in _CUT_OFF:
            return True
        timed_out |= "Timeout" in name
    return timed_out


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
