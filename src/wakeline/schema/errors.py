"""The exceptions that wakeline raises on purpose."""

from datetime import datetime
from functools import partial
from typing import Any


class WakelineError(Exception):
    """The base of every exception that wakeline raises on purpose."""


class ConfigurationError(WakelineError, ValueError):
    """An option is wrong. The message names it."""


class StoreError(WakelineError):
    """The store is off, down or unusable, and the call cannot do without it."""


class RunNotFound(WakelineError, LookupError):
    """No run has this id, or more than one starts with it."""


class ApprovalNotFound(WakelineError, LookupError):
    """No approval request has this id, or more than one starts with it."""


class InvalidTransition(WakelineError):
    """The run or the approval is in a state that does not allow this. Nothing was changed."""


class _RunError(WakelineError):
    def __init__(self, message: str, *, run_id: str | None) -> None:
        super().__init__(message)
        # None where a limit or a kill switch stops a call outside any run. Not typed as optional,
        # so that programs which pass it on still check.
        self.run_id: str | Any = run_id

    def __reduce__(self) -> tuple[Any, ...]:
        # Process pools and task queues pickle exceptions, which drops keyword arguments.
        return partial(type(self).__new__, type(self)), self.args, self.__dict__


class RunStopped(_RunError):
    """A gate stopped the run `run_id`. Its next model or tool call raises this again."""


class BudgetExceeded(RunStopped):
    """A `Budget`, or a limit of `set_limit`, has no room for the call.

    `limit` is the field that ran out, such as `"cost"`. `name` and `resets_at` are the limit's, and
    None for a `Budget`.
    """

    def __init__(
        self,
        message: str,
        *,
        run_id: str | None,
        limit: str,
        name: str | None = None,
        resets_at: datetime | None = None,
    ) -> None:
        super().__init__(message, run_id=run_id)
        self.limit = limit
        self.name = name
        self.resets_at = resets_at


class ApprovalRequired(RunStopped):
    """Nobody has decided on the request `approval_id` yet.

    Once someone has, call the agent again inside `context(run_id=error.run_id)`.
    """

    def __init__(self, message: str, *, run_id: str, approval_id: str) -> None:
        super().__init__(message, run_id=run_id)
        self.approval_id = approval_id


class RunPaused(RunStopped):
    """Someone paused the run, or `disabled` its agent or model. `resume` or `enable` lifts that."""

    def __init__(self, message: str, *, run_id: str | None, disabled: bool = False) -> None:
        super().__init__(message, run_id=run_id)
        self.disabled = disabled


class RunAborted(RunStopped):
    """Someone aborted the run, or one of its ancestors."""


class ApprovalDenied(_RunError):
    """The call was denied, its request expired or its tool is disabled. The agent may go on."""

    def __init__(self, message: str, *, run_id: str | None, approval_id: str | None) -> None:
        super().__init__(message, run_id=run_id)
        self.approval_id: str | Any = approval_id  # None for a disabled tool
