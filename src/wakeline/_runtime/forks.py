"""Carry threads, locks and connections safely across `fork`.

A child inherits locks whose holders do not exist in it, and SQLite's belief that it holds file
locks that were not inherited. So a fork waits for delicate work and for our imports, and the child
starts afresh. An object takes part as a `ForkAware`, and a module through `register`.
"""

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator

from wakeline._runtime.faults import contained
from wakeline._runtime.interrupts import contextmanager

MAX_WAIT = 5.0

Hook = Callable[[], object]

_aware: "weakref.WeakValueDictionary[int, ForkAware]" = weakref.WeakValueDictionary()
_hooks: dict[str, list[Hook]] = {"before": [], "in_parent": [], "in_child": []}
_gate = threading.RLock()
_busy_threads: set[int] = set()
_our_threads: list[int | None] = []  # at the latest fork
# Nothing public says which thread is importing what.
_module_locks = getattr(sys.modules.get("_frozen_importlib"), "_module_locks", {})


class ForkAware:
    """Holds state that belongs to one process. `start_afresh` builds it, and again in a child."""

    def __init__(self) -> None:
        self.start_afresh()
        _aware[id(self)] = self

    def start_afresh(self) -> None:
        raise NotImplementedError

    def before_fork(self) -> None:
        pass


def register(
    *, before: Hook | None = None, in_parent: Hook | None = None, in_child: Hook | None = None
) -> None:
    """As `os.register_at_fork`. These hooks run outside those of the `ForkAware` objects."""
    for moment, hook in ("before", before), ("in_parent", in_parent), ("in_child", in_child):
        if hook:
            _hooks[moment].append(hook)


@contextmanager
def postponed() -> Iterator[None]:
    """Make another thread's fork wait for this block."""
    thread = threading.get_ident()
    if thread in _busy_threads:
        yield
        return
    try:
        with _gate:
            _busy_threads.add(thread)
        yield
    finally:
        _busy_threads.discard(thread)


def _before() -> None:
    _call("preparing to fork", _hooks["before"][::-1])
    _gate.acquire()
    _our_threads[:] = (one.ident for one in threading.enumerate() if "wakeline-" in one.name)
    deadline = time.monotonic() + MAX_WAIT
    while time.monotonic() < deadline and (
        _busy_threads - {threading.get_ident()} or _unfinished_imports()
    ):
        time.sleep(0.001)
    _call("preparing to fork", [holder.before_fork for holder in _holders()])


def _in_parent() -> None:
    try:
        _gate.release()
    finally:
        _call("going on after a fork", _hooks["in_parent"])


def _in_child() -> None:
    global _gate
    _gate = threading.RLock()
    _busy_threads.clear()
    for name in _unfinished_imports():  # one may have begun after the wait
        del _module_locks[name]
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]
    afresh: list[Hook] = [holder.start_afresh for holder in _holders()]
    _call("starting a forked process", afresh + _hooks["in_child"])


def _unfinished_imports() -> list[str]:
    """The modules that other threads are importing for us. A child would wait for them for ever."""
    owners = {name: getattr(lock(), "owner", None) for name, lock in _module_locks.copy().items()}
    ours = {*_our_threads, *(owners[name] for name in owners if name.startswith("wakeline."))}
    ours -= {None, threading.get_ident()}
    return [name for name, owner in owners.items() if owner in ours]


def _holders() -> list[ForkAware]:
    return [holder for ref in _aware.valuerefs() if (holder := ref()) is not None]


def _call(doing: str, hooks: list[Hook]) -> None:
    for hook in hooks:
        with contained(doing):
            hook()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
