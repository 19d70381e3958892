"""Wrap a framework's step so that a change in its insides cannot break the program."""

from collections.abc import Callable
from typing import Any

from wakeline.diagnostics.faults import report
from wakeline.integrations.patching import Wrapper
from wakeline.schema.errors import WakelineError
from wakeline.tracing import policies

Step = Callable[[], Any]
Prepare = Callable[[Step, Any, tuple[Any, ...], dict[str, Any]], Step]
"""`prepare(step, instance, args, kwargs)` reads the arguments, and returns the step, traced."""


def guarded(prepare: Prepare, *, runs_a_tool: bool = False) -> Wrapper:
    """If `prepare` fails, the step is taken untraced, unless that could skip a tool's gate."""

    def wrapper(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        def step() -> Any:
            return wrapped(*args, **kwargs)

        try:
            traced = prepare(step, instance, args, kwargs)
        except Exception as error:
            if runs_a_tool and any(policy.gated for policy in policies.by_name.copy().values()):
                problem = "cannot read this framework's tool calls, so it cannot gate them"
                raise WakelineError(f"wakeline {problem}") from error
            report(f"reading a call of {wrapped.__qualname__}", error)
            traced = step
        return traced()

    return wrapper
