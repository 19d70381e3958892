"""The exceptions that wakeline raises on purpose."""

from functools import partial
from typing import Any


class WakelineError(Exception):
    """The base of every exception below."""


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
    def __init__(self, message: str, *, run_id: str) -> None:
        super().__init__(message)
        self.run_id = run_id

    def __reduce__(self) -> tuple[Any, ...]:
        # Process pools and task queues pickle exceptions, which drops keyword arguments.
        return partial(type(self).__new__, type(self)), self.args, self.__dict__


class RunStopped(_RunError):
    """A gate stopped the run. Sticky: the run's next model or tool call raises it again."""


class BudgetExceeded(RunStopped):
    """`limit` names the `Budget` field that ran out."""

    def __init__(self, message: str, *, run_id: str, limit: str) -> None:
        super().__init__(message, run_id=run_id)
        self.limit = limit


class ApprovalRequired(RunStopped):
    """Nobody has decided yet. Continue with `context(run_id=...)` once someone has."""

    def __init__(self, message: str, *, run_id: str, approval_id: str) -> None:
        super().__init__(message, run_id=run_id)
        self.approval_id = approval_id


class RunPaused(RunStopped):
    """Someone paused the run. After `resume`, it can be continued."""


class RunAborted(RunStopped):
    """Someone aborted the run, or one of its ancestors."""


class ApprovalDenied(_RunError):
    """The call was denied, or its request expired. The agent may try another way."""

    def __init__(self, message: str, *, run_id: str, approval_id: str) -> None:
        super().__init__(message, run_id=run_id)
        self.approval_id = approval_id
