"""Raise again an interrupt that landed in a finaliser of ours, where Python discards it.

Dropping a stream or a generator ends its call, and so runs our code where nothing can raise.
Python hands such an exception to `sys.unraisablehook`. From there it becomes a pending call,
which the main thread runs at the same places as a signal handler.
"""

import sys
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from traceback import walk_stack, walk_tb
from types import FrameType

from wakeline._runtime.interrupts import interrupted_frame, left_our_code, package_of

# The longest wait for the finalisers to end. A call into C may go on for long after them.
PATIENCE = 1.0

# The callbacks of our weak containers have no frame of ours.
_WEAK = ("weakref", "_weakrefset")

_Hook = Callable[["sys.UnraisableHookArgs"], object]


def catch() -> Callable[[], None]:
    """Go in front of the present hook, which gets all else. Returns what undoes that."""
    before = sys.unraisablehook
    sys.unraisablehook = ours = partial(_hook, before)

    def undo() -> None:
        if sys.unraisablehook is ours:  # or it stays behind another's hook
            sys.unraisablehook = before

    return undo


# Bound here, since the module's names may be gone by the time this runs at exit.
def _hook(
    before: _Hook,
    lost: "sys.UnraisableHookArgs",
    is_finalizing: Callable[[], bool] = sys.is_finalizing,
) -> None:
    error, dropper = lost.exc_value, sys._getframe().f_back
    if not is_finalizing() and error is not None and dropper and _is_lost_by_us(error, dropper):
        pending = _Pending(error, dropper)
        if pending.add():
            pending.add()  # Python may overlook a call that adds itself again, unless another waits
            return
    before(lost)


def _is_lost_by_us(error: BaseException, dropper: FrameType) -> bool:
    landed = interrupted_frame(error)
    if landed is None and isinstance(error, KeyboardInterrupt):  # its handler has no frame
        frames = [frame for frame, _ in walk_tb(error.__traceback__)]
        if frames and threading.current_thread() is threading.main_thread():
            landed = frames[-1]
    if landed is None:
        return False
    return package_of(landed) in _WEAK or package_of(dropper) == "wakeline" or left_our_code(error)


class _Pending:
    """A pending call must be a C function. `PyObject_IsTrue` is one, and runs `__bool__`."""

    def __init__(self, error: BaseException, dropper: FrameType) -> None:
        self._held = [(error, dropper)]  # emptied when it is raised, or they would make a cycle
        self._instruction = dropper.f_lasti  # which set the finaliser off
        self._deadline = time.monotonic() + PATIENCE

    def add(self) -> bool:
        if (add := _pending_call_adder()) is None:
            return False
        _waiting.append(self)
        if failed := add(self):
            _waiting.remove(self)
        return not failed

    def __bool__(self) -> bool:
        _waiting.remove(self)
        # One instruction can set off many finalisers, and raising in each would skip them all.
        if not self._held or (self._is_still_dropping(sys._getframe().f_back) and self.add()):
            return False
        raise self._held.pop()[0]

    def _is_still_dropping(self, frame: FrameType | None) -> bool:
        _, dropper = self._held[0]
        if not (frame and frame.f_back) or dropper.f_lasti != self._instruction:
            return False
        is_below = any(each is dropper for each, _ in walk_stack(frame.f_back))
        return is_below and time.monotonic() < self._deadline


_waiting: list[_Pending] = []  # once for each pending call, which holds no reference


@cache
def _pending_call_adder() -> Callable[[object], int] | None:
    try:
        from ctypes import PYFUNCTYPE, c_int, c_void_p, py_object, pythonapi

        add = PYFUNCTYPE(c_int, c_void_p, py_object)(("Py_AddPendingCall", pythonapi))
        return partial(add, pythonapi.PyObject_IsTrue)
    except (ImportError, AttributeError):  # not every build of Python has them
        return None
