"""What this process remembers of a store, so that it can be let go once it has expired."""

from collections.abc import Callable

from wakeline._runtime.diagnostics import MEMORY

evictors: list[Callable[[], int]] = []
"""Each drops one cache's expired entries, without looking at the others, and counts them."""


def evict_expired() -> int:
    evicted = sum(evict() for evict in evictors)
    if evicted and MEMORY.on:
        MEMORY.write("cache.evicted", entries=evicted)
    return evicted
