"""Let SIGTERM end a process whose main thread is in native code, where no Python handler runs.

Until the process has traced something it has nothing to lose, and the kernel keeps the default
action. From then on the kernel runs the handler once and goes back to the default action. A thread
sees that change, and acts if the main thread does not. `signal` has no way to ask for either.
"""

import ctypes
import os
import signal
import threading
import time
from collections.abc import Callable

from wakeline._runtime import exits, forks

POLL_SECONDS = 0.25
_SA_RESETHAND = 0x80000000


class _Action(ctypes.Structure):
    """Linux's `struct sigaction`, in glibc and in musl."""

    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_byte * 128),
        ("flags", ctypes.c_uint),
        ("restorer", ctypes.c_void_p),
    )


_sigaction = ctypes.PyDLL(None).sigaction


def _in_force() -> _Action:
    action = _Action()
    _sigaction(signal.SIGTERM, None, ctypes.byref(action))
    return action


class Watchdog:
    """For `handler`, which has just been installed. `die` flushes and sends the signal again."""

    def __init__(self, handler: object, die: Callable[[], None]) -> None:
        self._handler, self._die = handler, die
        self._once = _in_force()
        self._once.flags |= _SA_RESETHAND
        self._thread: threading.Thread | None = None
        forks.register(in_child=self.stand_by)

    def stand_by(self) -> None:
        """Stop watching, until there is work again."""
        self._thread = None
        if self._in_charge():
            _sigaction(signal.SIGTERM, ctypes.byref(_Action()), None)
            exits.before_work[:] = [self._arm]

    def _in_charge(self) -> bool:
        return signal.getsignal(signal.SIGTERM) is self._handler

    def _arm(self) -> None:
        if self._in_charge():
            _sigaction(signal.SIGTERM, ctypes.byref(self._once), None)
            self._thread = threading.Thread(target=self._watch, name="wakeline-term", daemon=True)
            self._thread.start()

    def _watch(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, _blocked_in(threading.get_native_id()))
        arrived = False
        while True:
            time.sleep(POLL_SECONDS)
            if self._thread is not threading.current_thread():
                return
            action = _in_force()
            is_armed = action.handler and action.flags & _SA_RESETHAND
            ours = not is_armed and self._in_charge()  # which is most of what a look costs
            if ours and action.handler:
                # The program had a handler of its own for a while, and has put ours back.
                _sigaction(signal.SIGTERM, ctypes.byref(self._once), None)
            # Seen twice, so that the main thread has had its turn.
            earlier, arrived = arrived, ours and not action.handler
            if earlier and arrived:
                self._die()


def _blocked_in(thread_id: int) -> set[int]:
    """A signal that lands on this thread wakes no handler. Under gevent it is the main one."""
    return set() if thread_id == os.getpid() else set(signal.valid_signals())
