"""Deliver what is queued when the process ends: by returning, by Ctrl-C or by SIGTERM.

Ctrl-C needs no handler, since `KeyboardInterrupt` ends in a normal exit.
"""

import os
import signal
import sys
import threading
from types import FrameType
from typing import TYPE_CHECKING

from wakeline._runtime import exits, forks, hard_exit
from wakeline._runtime.faults import contained
from wakeline._runtime.state import runtime
from wakeline.calls import finalisers
from wakeline.calls.call import Call
from wakeline.otlp.exporter import IDLE_TIMEOUT
from wakeline.otlp.span_queue import open_queues
from wakeline.pipeline import observers
from wakeline.pipeline.records import live
from wakeline.store import active

if TYPE_CHECKING:
    from wakeline.setup.sigterm import Watchdog

MAX_POSTPONEMENTS = 4

_postponements = 0
_is_dying = False
_watchdog: "Watchdog | None" = None


def install() -> None:
    if _at_exit not in exits.hooks:
        exits.hooks.append(_at_exit)
    exits.watch_worker_exit(at_work=False)
    hard_exit.guard()
    _handle_sigterm()


def _handle_sigterm() -> None:
    if _replace_handler(signal.SIG_DFL, _on_sigterm) and sys.platform == "linux":
        with contained("handling SIGTERM"):
            _stand_by()


def _stand_by() -> None:
    global _watchdog
    from wakeline.setup.sigterm import Watchdog

    if os.getpid() != 1:
        _watchdog = _watchdog or Watchdog(_on_sigterm, _flush_and_die)
        _watchdog.stand_by()
        if exits.has_worked():
            exits.work_begins()


def uninstall() -> None:
    if not exits.flushers:  # a `SpanProcessor` outlives `shutdown()`
        _replace_handler(_on_sigterm, signal.SIG_DFL)
        if _watchdog:
            _watchdog.stand_by()


def _follow_processors() -> None:
    if exits.flushers:
        _handle_sigterm()
    elif not runtime.settings.instrumented:
        uninstall()


def _in_child() -> None:
    if _is_dying:  # as a pool replaces its workers, which would then be left behind
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        signal.raise_signal(signal.SIGTERM)
    if exits.flushers:
        hard_exit.guard()


observers.processors.append(_follow_processors)
forks.register(in_child=_in_child)


def _replace_handler(old: object, new: "signal._HANDLER") -> bool:
    on_main_thread = threading.current_thread() is threading.main_thread()
    if on_main_thread and signal.getsignal(signal.SIGTERM) is old:
        with contained("handling SIGTERM"):
            signal.signal(signal.SIGTERM, new)
            return True
    return False


def _at_exit() -> None:
    if runtime.settings.instrumented:
        finalisers.end_open_calls()
        _end_interrupted_runs()
        runtime.flush(IDLE_TIMEOUT)
    for queue in list(open_queues):
        queue.close(0)


def _end_interrupted_runs() -> None:
    """Ctrl-C does not unwind every run: a framework may never report the end of its own."""
    if isinstance(error := getattr(sys, "last_value", None), KeyboardInterrupt):
        for run in reversed(live.copy().values()):
            if isinstance(run.call, Call):
                run.call.recover(error)


def _on_sigterm(number: int, frame: FrameType | None) -> None:
    global _is_dying
    # A host's own handler may call the one that it replaced. The host then decides what follows.
    if signal.getsignal(number) is not _on_sigterm:
        return
    # The first process of a container ignores a signal that it does not handle.
    if os.getpid() == 1:
        return
    _is_dying = True
    exits.when_safe(_finish_and_die)


def _finish_and_die() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # so that a second one ends the wait
    if _holds_up_the_store():
        signal.signal(signal.SIGTERM, _on_sigterm)
        threading.Timer(0.001, os.kill, (os.getpid(), signal.SIGTERM)).start()
        return
    _flush_and_die()


def _flush_and_die() -> None:
    global _is_dying
    _is_dying = True
    try:
        # On a thread, as the interrupted code may hold the lock of a span or of its processor.
        ending = threading.Thread(target=_end_spans_of_open_runs, daemon=True)
        with contained("handling SIGTERM"):
            ending.start()
            ending.join(0.2)
        exits.finish()
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGTERM)  # the watchdog's thread blocks it


def _end_spans_of_open_runs() -> None:
    """Or their traces would have no root. The runs stay open, and so read as crashed."""
    for run in live.copy().values():
        with contained("handling SIGTERM"):
            if isinstance(run.call, Call):
                run.call.cut_short("SIGTERM")


def _holds_up_the_store() -> bool:
    """The interrupted code may hold a run's lock. It then needs a moment more to let go."""
    global _postponements
    store = active.in_use()
    if not store or _postponements >= MAX_POSTPONEMENTS:
        return False
    _postponements += 1
    with contained("handling SIGTERM"):
        return not store.flush(0.2) and store.writer.failure is None
    return False
