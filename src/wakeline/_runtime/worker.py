"""A background thread that starts on first use, and sleeps while there is nothing to do."""

import contextvars
import math
import queue
import signal
import threading
import time
from collections.abc import Callable

from wakeline._runtime import exits, otel_internals
from wakeline._runtime.faults import contained
from wakeline._runtime.forks import ForkAware

_NUDGE, _HURRY, _STOP = "nudge", "hurry", "stop"


class Worker(ForkAware):
    """Calls `step`, which returns the seconds until it wants to run again, or None for no wish.

    `nudge` and `hurry` wait on no lock, so finalisers and signal handlers may call them.
    """

    def __init__(self, name: str, step: Callable[[], float | None], delay: float) -> None:
        self._name, self._step, self._delay = name, step, delay
        super().__init__()

    def start_afresh(self) -> None:
        self._bell: queue.SimpleQueue[str | threading.Event] = queue.SimpleQueue()
        self._started = threading.Lock()
        self._nudged = self._hurried = False
        self._thread: threading.Thread | None = None

    def nudge(self) -> bool:
        """Run a step within the delay, so that work can gather. False if no thread would start."""
        if self._nudged:
            return True
        self._nudged = True
        return self._ring(_NUDGE)

    def hurry(self) -> None:
        if not self._hurried:
            self._hurried = True
            self._ring(_HURRY)

    def step_now(self, timeout: float) -> bool:
        """Wait for a whole step that starts after this call."""
        done = threading.Event()
        if not self._ring(done):
            self._step()
            return True
        return done.wait(min(max(timeout, 0), threading.TIMEOUT_MAX))

    def stop(self, wait: float = 0) -> None:
        """End the thread after its present step. Later work starts another."""
        bell, thread = self._bell, self._thread
        self.start_afresh()
        bell.put(_STOP)
        if wait and thread and thread is not threading.current_thread():
            thread.join(wait)

    def _ring(self, message: str | threading.Event) -> bool:
        if not isinstance(self._bell, queue.SimpleQueue):  # gevent has patched it since
            self._bell, self._started = queue.SimpleQueue(), threading.Lock()
        bell, started = self._bell, self._started
        bell.put(message)
        if started.acquire(blocking=False):
            exits.watch_worker_exit()
            # An empty context, or the thread would keep its first caller's run and span alive.
            thread = threading.Thread(
                target=contextvars.Context().run,
                args=(self._serve, bell, threading.get_native_id()),
                name=f"wakeline-{self._name}",
                daemon=True,
            )
            try:
                contextvars.Context().run(thread.start)
            except RuntimeError:  # the interpreter is exiting, or is out of threads
                started.release()
                return False
            self._thread = thread
        return True

    def _serve(self, bell: "queue.SimpleQueue[str | threading.Event]", starter: int) -> None:
        otel_internals.suppress_instrumentation()
        # A signal that lands here wakes no handler. Under gevent, though, this is the main thread.
        if hasattr(signal, "pthread_sigmask") and threading.get_native_id() != starter:
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        due = math.inf
        while True:
            waiting = []
            while (left := due - time.monotonic()) > 0 or not bell.empty():
                try:
                    message = bell.get(timeout=min(max(left, 0), 3600))
                except queue.Empty:
                    continue
                if message is _STOP:
                    return
                due = min(due, time.monotonic() + self._delay) if message is _NUDGE else 0
                if isinstance(message, threading.Event):
                    waiting.append(message)
            self._nudged = self._hurried = False
            again = None
            with contained(f"running the {self._name} thread"):
                again = self._step()
            due = math.inf if again is None else time.monotonic() + again
            for done in waiting:
                done.set()
