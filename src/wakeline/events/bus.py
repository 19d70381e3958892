"""Who is subscribed to what, and delivery that keeps each subscriber's faults to itself."""

import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import copy_context
from types import CoroutineType
from typing import Any

from wakeline._runtime.faults import count_drop
from wakeline._runtime.interrupts import pass_on

# The topics of `on_finish` and `on_decided`. Every other topic is a kind of event.
FINISHED_TRACE, DECIDED = "trace", "decided"
MAX_CAUSED = 1000

# Each topic's subscribers, oldest first. A topic without any has no entry.
subscribers: dict[str, tuple["Subscription", ...]] = {}
# Called after each new subscription, for events that have to be looked for.
on_subscribe: list[Callable[[], None]] = []
_lock = threading.RLock()
_thread = threading.local()


class Subscription:
    def __init__(self, function: Callable[[Any], object], topics: Iterable[str]) -> None:
        self.function = function
        self.topics = tuple(topics)
        self.active = True
        with _lock:
            for topic in self.topics:
                subscribers[topic] = (*subscribers.get(topic, ()), self)
        for notify in on_subscribe:
            notify()

    def cancel(self) -> None:
        """Stop receiving. Calling it again does nothing."""
        self.active = False
        with _lock:
            for topic in self.topics:
                if rest := tuple(each for each in subscribers.get(topic, ()) if each.active):
                    subscribers[topic] = rest
                else:
                    subscribers.pop(topic, None)

    def receive(self, message: object) -> bool:
        try:
            result = copy_context().run(self.function, message)
        except Exception as error:
            pass_on()
            # The message is left out, as it may quote content.
            frames = "".join(traceback.format_tb(error.__traceback__)[1:]).rstrip()
            self._missed(f"raised {type(error).__name__}\n{frames}")
            return False
        if isinstance(result, CoroutineType):
            result.close()
            self._missed("returned a coroutine, which nothing awaits: use wakeline.stream()")
            return False
        return True

    def _missed(self, how: str) -> None:
        name = getattr(self.function, "__qualname__", type(self.function).__qualname__)
        count_drop("events", f"the subscriber {name} {how}")


class Listener(Subscription):
    """Hears, but is nobody: a change is not `notified` because a test captured it."""

    def receive(self, message: object) -> bool:
        super().receive(message)
        return False


def publish(topic: str, message: object) -> int:
    """Return how many subscribers received the message without raising.

    What a subscriber causes, say by calling `approve`, waits until all have had the first message,
    so that they all see the same order.
    """
    caused: deque[tuple[str, object]] | None = getattr(_thread, "caused", None)
    if caused is not None:
        caused.append((topic, message))
        return 0
    _thread.caused = caused = deque()
    try:
        received = _deliver(topic, message)
        for _ in range(MAX_CAUSED):
            if not caused:
                break
            _deliver(*caused.popleft())
        if caused:
            count_drop("events", "subscribers set each other off without end", len(caused))
        return received
    finally:
        _thread.caused = None


def _deliver(topic: str, message: object) -> int:
    return sum(each.active and each.receive(message) for each in subscribers.get(topic, ()))


def everyone() -> set[Subscription]:
    with _lock:
        return {each for of_topic in subscribers.values() for each in of_topic}
