"""Random numbers that leave the program's own sequence alone, and that no seed of its repeats."""

import importlib
import random
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from opentelemetry import trace
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from wakeline._runtime import forks

T = TypeVar("T")

source = random.Random()
forks.register(in_child=source.seed)


class Ids(RandomIdGenerator):
    def generate_span_id(self) -> int:
        return source.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return source.getrandbits(128) or 1


class _Turn(threading.local):
    ours = False


_turn = _Turn()


def privately(work: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call `work`. Meanwhile, in this thread, diverted modules draw from `source`."""
    before, _turn.ours = _turn.ours, True
    try:
        return work(*args, **kwargs)
    finally:
        _turn.ours = before


def divert(module: str) -> None:
    """For other people's code that draws on our behalf. It draws for everyone else as before.

    Saving and restoring the shared state would rewind the draws of other threads.
    """
    names = getattr(sys.modules.get(module), "__dict__", {})
    for name, value in list(names.items()):
        if value is random:
            names[name] = _Random()
        elif type(value) in _DRAWS and value.__self__ is _SHARED:
            names[name] = partial(_draw, value.__name__)


_SHARED = vars(random)["_inst"]
_DRAWS = (type(random.random), type(random.uniform))


def _draw(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(source if _turn.ours else random, name)(*args, **kwargs)


class _Random:
    def __getattr__(self, name: str) -> Any:
        return getattr(source if _turn.ours and hasattr(source, name) else random, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, ("random",)


def private_tracer(tracer: Any) -> trace.Tracer:
    """Change the tracer of wakeline's own scope. A host's id format and its sampler still apply."""
    if type(getattr(tracer, "id_generator", None)) is RandomIdGenerator:
        tracer.id_generator = Ids()
    parts = [getattr(tracer, name, None) for name in ("id_generator", "sampler")]
    if (modules := _other_code_in(parts)) and "start_span" not in vars(tracer):
        for module in (*modules, RandomIdGenerator.__module__):
            divert(module)
        tracer.start_span = partial(privately, tracer.start_span)
    return tracer  # type: ignore[no-any-return]


def _other_code_in(parts: list[Any], depth: int = 4) -> set[str]:
    """The modules of id generators and samplers that are not the SDK's, or of their delegates."""
    modules = set()
    for part in parts:
        if depth and (hasattr(part, "should_sample") or hasattr(part, "generate_trace_id")):
            modules |= {kind.__module__ for kind in type(part).__mro__}
            modules |= _other_code_in(list(getattr(part, "__dict__", {}).values()), depth - 1)
    known = ("opentelemetry.sdk.", "wakeline.")
    return {name for name in modules - sys.stdlib_module_names if not name.startswith(known)}
