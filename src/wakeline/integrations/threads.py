"""Carry the open run into pools, threads and the bodies of responses, which start without it."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from threading import Thread
from types import ModuleType
from typing import Any

from wakeline._runtime import forks
from wakeline._runtime.faults import contained, warn_once
from wakeline.calls import returned_work
from wakeline.integrations import greenlets, process_pools
from wakeline.integrations.patching import Patches
from wakeline.pipeline import scope
from wakeline.pipeline.records import NO_LABELS
from wakeline.schema.errors import RunStopped

_POOL_METHODS = ("apply_async", "_map_async", "imap", "imap_unordered")
_CALLBACKS = ("callback", "error_callback")
_RESPONSES = {
    "django.http.response": "StreamingHttpResponse.__init__",
    "starlette.responses": "StreamingResponse.__init__",
    "werkzeug.wrappers.response": "Response.__init__",
}
# A pool's workers serve whoever submits next, so they must borrow nothing from who started them.
_starting_workers: ContextVar[bool] = ContextVar("wakeline.starting_workers", default=False)

Function = Callable[..., Any]


def patch(patches: Patches) -> None:
    def patch_pool(module: ModuleType) -> None:
        def submit(wrapped: Function, pool: object, args: Any, kwargs: Any) -> Any:
            carrying = _carrying if isinstance(pool, module.ThreadPool) else process_pools.carrying
            if here := _here():  # callbacks run on a thread of the pool's own
                args = (*args[:3], *(_Callback(here, a) if callable(a) else a for a in args[3:]))
                kwargs |= {k: _Callback(here, kwargs[k]) for k in _CALLBACKS if kwargs.get(k)}
            return _submit(carrying, wrapped, pool, args, kwargs)

        patches.wrap(module, "Pool.__init__", _without_lending)
        for method in _POOL_METHODS:
            patches.wrap(module, f"Pool.{method}", submit)

    def patch_executor(module: str, name: str, carrying: Function) -> None:
        wrap = partial(patches.wrap, name=f"{name}.submit", wrapper=partial(_submit, carrying))
        patches.when_imported(f"concurrent.futures.{module}", wrap)

    patches.wrap("threading", "Thread.start", _start)
    patch_executor("thread", "ThreadPoolExecutor", _carrying)
    patch_executor("process", "ProcessPoolExecutor", process_pools.carrying)
    patches.when_imported(
        "concurrent.futures", partial(patches.wrap, name="Future.add_done_callback", wrapper=_add)
    )
    patches.when_imported("multiprocessing.pool", patch_pool)
    greenlets.patch(patches, _loan)
    patches.when_imported(
        "eventlet.tpool", partial(patches.wrap, name="execute", wrapper=partial(_submit, _carrying))
    )
    for module, name in _RESPONSES.items():
        patches.when_imported(module, partial(patches.wrap, name=name, wrapper=_note_response))
    patches.when_imported(
        "gevent.threadpool",
        partial(patches.wrap, name="ThreadPool.spawn", wrapper=partial(_submit, _carrying)),
    )


def _note_response(wrapped: Function, response: object, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    with contained("noting a response"):
        returned_work.note_response(response, scope.current())


def _here() -> scope.Snapshot | None:
    execution = scope.current()
    labels = scope.labels(execution)
    if execution is None and labels is NO_LABELS:
        return None
    return scope.snapshot()._replace(execution=execution, labels=labels)


def _loan() -> scope.Snapshot | None:
    here = None if _starting_workers.get() else _here()
    return here if here and here.execution else None


def _without_lending(wrapped: Function, _: object, args: Any, kwargs: Any) -> Any:
    token = _starting_workers.set(True)
    try:
        return wrapped(*args, **kwargs)
    finally:
        _starting_workers.reset(token)


def _submit(carrying: Function, wrapped: Function, pool: object, args: Any, kwargs: Any) -> Any:
    # An interpreter pool pickles its work.
    if (here := _here()) is None or type(pool).__name__ == "InterpreterPoolExecutor":
        return wrapped(*args, **kwargs)
    if args:
        args = (carrying(here, args[0]), *args[1:])
    elif "func" in kwargs:
        kwargs = {**kwargs, "func": carrying(here, kwargs["func"])}
    return _without_lending(wrapped, pool, args, kwargs)


def _add(wrapped: Function, _: object, args: Any, kwargs: Any) -> Any:
    """A future's callback runs on whichever thread ends it."""
    if args and (here := _here()):
        args = (_Callback(here, args[0]), *args[1:])
    return wrapped(*args, **kwargs)


class _Callback:
    def __init__(self, here: scope.Snapshot, function: Function) -> None:
        self._function, self._carried = function, _carrying(here, function)

    def __call__(self, result: object) -> None:
        # A future keeps its callbacks, and would keep the call that added this one.
        carried, self._carried = self._carried, self._function
        try:
            carried(result)
        except RunStopped as stop:  # it would end the thread that gives a pool's results
            warn_once("stopped callback", "A callback was stopped: %s", stop)


def _carrying(here: scope.Snapshot, work: Function) -> Function:
    def carried(*args: Any, **kwargs: Any) -> Any:
        before = scope.swap(here)
        try:
            return work(*args, **kwargs)
        finally:
            scope.swap(before)

    return carried


def _start(wrapped: Function, thread: Thread, args: Any, kwargs: Any) -> Any:
    if (here := _loan()) and not thread.name.startswith("wakeline"):
        run, own = thread.run, vars(thread).get("run")

        def run_with_loan() -> None:
            if own is None:
                del vars(thread)["run"]
            else:
                vars(thread)["run"] = own
            scope.borrowed.set(here)
            run()

        vars(thread)["run"] = run_with_loan
    return wrapped(*args, **kwargs)


# A worker's own threads borrow from its tasks.
forks.register(in_child=partial(_starting_workers.set, False))
