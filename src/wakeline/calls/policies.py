"""What a programmer declares about a tool, on its decorator or by its name."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from wakeline.pipeline import observers
from wakeline.schema.enums import GRAVE_RISKS, Action, ChangeRisk
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.limits import Approval

if TYPE_CHECKING:
    from wakeline.ledger.declarations import Plan

ExpectedErrors = type[BaseException] | tuple[type[BaseException], ...] | list[type[BaseException]]


@dataclass(frozen=True, slots=True)
class ToolPolicy:
    approval: Approval | None = None
    risk: ChangeRisk | None = None
    plan: "Plan | None" = None
    expected_errors: tuple[type[BaseException], ...] = ()

    @property
    def gated(self) -> bool:
        return self.approval is not None or self.plan is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.approval, self.risk, self.plan, self.expected_errors)

    def over(self, other: "ToolPolicy | None") -> "ToolPolicy":
        """This policy, with `other` filling its gaps."""
        if other is None:
            return self
        return ToolPolicy(
            self.approval or other.approval,
            self.risk or other.risk,
            self.plan or other.plan,
            self.expected_errors + other.expected_errors,
        )


NO_POLICY = ToolPolicy()
by_name: dict[str, ToolPolicy] = {}


def _unpickled(*fields: Any) -> ToolPolicy:
    """The process that receives a tool may not have run its decorator."""
    policy = ToolPolicy(*fields)
    if policy.gated:
        observers.need_patches()
    return NO_POLICY if policy == NO_POLICY else policy


def declare(
    approval: Approval | bool | None,
    risk: ChangeRisk | str | None,
    action: Action | str | None,
    watch: Any,
    expected_errors: ExpectedErrors,
) -> ToolPolicy:
    """Check a tool's options, so that a wrong one fails where it is written."""
    if not isinstance(approval, Approval | bool | None):
        raise ConfigurationError(f"approval must be True or an Approval, not {approval!r}")
    errors = expected_errors if isinstance(expected_errors, tuple | list) else (expected_errors,)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in errors):
        raise ConfigurationError(f"expected_errors must be exception classes, not {errors!r}")
    risk = None if risk is None else ChangeRisk(risk)
    return ToolPolicy(
        Approval() if approval is True else approval or None,
        risk,
        ledger_plan(watch, None if action is None else Action(action), risk),
        tuple(errors),
    )


def ledger_plan(
    watch: Any, action: Action | None = None, risk: ChangeRisk | None = None
) -> "Plan | None":
    if watch is None and action is None and risk not in GRAVE_RISKS:
        return None
    from wakeline.ledger.declarations import Plan

    return Plan(watch=watch, action=action, risk=risk)


def configure_tool(
    name: str,
    *,
    approval: Approval | bool | None = None,
    risk: ChangeRisk | str | None = None,
    action: Action | str | None = None,
    watch: Any = None,
    expected_errors: ExpectedErrors = (),
) -> None:
    """Give `tool`'s options to every tool of this name, such as a framework's or an MCP server's.

    It replaces what an earlier call gave that name.
    """
    if not isinstance(name, str) or not name:
        raise ConfigurationError(f"configure_tool() takes the tool's name, not {name!r}")
    attach(name, declare(approval, risk, action, watch, expected_errors))


def attach(name: str, policy: ToolPolicy) -> None:
    by_name[name] = policy
    if policy.gated:
        observers.need_patches()
