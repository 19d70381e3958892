"""What a programmer declares about a tool, on its decorator or by its name."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from wakeline._runtime.settings import settings
from wakeline.pipeline import observers
from wakeline.schema.enums import GRAVE_RISKS, Action, ChangeRisk
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.limits import Approval

if TYPE_CHECKING:
    from wakeline.ledger.declarations import Plan

ExpectedErrors = type[BaseException] | tuple[type[BaseException], ...] | list[type[BaseException]]


class ToolPolicy(NamedTuple):
    approval: Approval | None = None
    risk: ChangeRisk | None = None
    plan: "Plan | None" = None
    expected_errors: tuple[type[BaseException], ...] = ()

    @property
    def gated(self) -> bool:
        return self.approval is not None or self.plan is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, tuple(self)


NO_POLICY = ToolPolicy()
by_name: dict[str, ToolPolicy] = {}  # from `configure_tool`
# From decorators on tool objects that have no function to guard, and so are known by name.
on_objects: dict[str, tuple[ToolPolicy, ...]] = {}
from_file: dict[str, ToolPolicy] = {}  # the policy file's, by their case-folded names
must_ask: set[str] = set()  # the names of the decorated tools that have an approval


def any_declared() -> bool:
    """Whether anything but its own decorator may bear on a tool."""
    return bool(by_name or on_objects or from_file or must_ask or settings.policy)


def named(*names: str) -> list[ToolPolicy]:
    """All that was declared for a tool of any of these names."""
    if not (by_name or on_objects or from_file):
        return []
    found = [by_name[name] for name in names if name in by_name]
    found += [from_file[name] for name in map(str.casefold, names) if name in from_file]
    return found + [policy for name in names for policy in on_objects.get(name, ())]


def gated_names() -> list[str]:
    """The tools whose gates stand only where an integration sees the call."""
    return [
        name for name in {**by_name, **on_objects, **from_file} if any(p.gated for p in named(name))
    ]


def combined(declared: Sequence[ToolPolicy]) -> ToolPolicy:
    """The first that speaks decides, but for approvals: a call must pass each one's rule."""
    if len(declared) < 2:
        return declared[0] if declared else NO_POLICY
    return ToolPolicy(
        next((each.approval for each in declared if each.approval), None),
        next((each.risk for each in declared if each.risk), None),
        next((each.plan for each in declared if each.plan), None),
        tuple(error for each in declared for error in each.expected_errors),
    )


def saved() -> Callable[[], None]:
    """Returns what puts the declarations back as they are now."""
    tables: list[Any] = [by_name, on_objects, from_file, must_ask]
    copies, policy = [table.copy() for table in tables], settings.policy

    def restore() -> None:
        settings.policy = policy
        for table, earlier in zip(tables, copies, strict=True):
            table.clear()
            table.update(earlier)

    return restore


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

    It replaces what an earlier call gave that name, and adds to what a decorator declares. The name
    may be the tool's own, or the one with the prefix or namespace that a framework adds.
    `approval`, `risk`, `action`, `watch` and `expected_errors` are as for `tool`.
    """
    if not isinstance(name, str) or not name:
        raise ConfigurationError(f"configure_tool() takes the tool's name, not {name!r}")
    by_name[name] = policy = declare(approval, risk, action, watch, expected_errors)
    if policy.gated:
        observers.need_patches()


def attach(name: str, policy: ToolPolicy) -> None:
    if policy not in (earlier := on_objects.get(name, ())):
        on_objects[name] = (*earlier, policy)
    if policy.gated:
        observers.need_patches()
