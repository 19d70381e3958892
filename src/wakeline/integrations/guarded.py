"""Wrap a framework's step so that a change in its insides cannot break the program."""

from collections.abc import Callable
from typing import Any

from wakeline._runtime.faults import report
from wakeline.integrations import barriers
from wakeline.integrations.patching import Wrapper

Step = Callable[[], Any]
Prepare = Callable[[Step, Any, list[Any], dict[str, Any]], Step]
"""`prepare(step, instance, args, kwargs)` returns the step, traced. It may replace arguments."""


def guarded(prepare: Prepare, *, runs_a_tool: bool = False) -> Wrapper:
    """If `prepare` fails, the step is taken untraced, unless that could skip a tool's gate."""

    def wrapper(wrapped: Any, instance: Any, given: Any, kwargs: Any) -> Any:
        args = list(given)

        def step() -> Any:
            return wrapped(*args, **kwargs)

        try:
            traced = prepare(step, instance, args, kwargs)
        except Exception as error:
            report(f"reading a call of {wrapped.__qualname__}", error)
            if runs_a_tool:
                barriers.refuse_if_gated(f"{wrapped.__qualname__} has changed: use another release")
            traced = step
        return traced()

    return wrapper
