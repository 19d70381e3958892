"""The policy file's tools and agents, in the forms that the code declares them in."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from wakeline._runtime.settings import settings
from wakeline.calls import policies
from wakeline.calls.policies import NO_POLICY, ToolPolicy, ledger_plan
from wakeline.schema.enums import ChangeRisk
from wakeline.schema.limits import Approval, Budget

if TYPE_CHECKING:
    from wakeline.schema.policy_file import Policy, ToolRule

_RISKS: list[ChangeRisk | None] = [None, *ChangeRisk]


def stricter_budget(policy: "Policy", agent: str, coded: Budget | None) -> Budget | None:
    filed = policy.agents.get(agent.casefold())
    if filed is None or coded is None:
        return filed or coded
    merged: dict[str, Any] = {}
    for field in fields(Budget):
        given = [v for each in (coded, filed) if (v := getattr(each, field.name)) is not None]
        merged[field.name] = any(given) if field.default is False else min(given, default=None)
    return Budget(**merged)


def declared(policy: "Policy") -> dict[str, ToolPolicy]:
    """Raises for a watched folder that is not on this machine."""
    return {name: _stricter(NO_POLICY, filed) for name, filed in policy.tools.items()}


def use(policy: "Policy") -> None:
    """Put it in the place of any earlier one."""
    tools = declared(policy)
    settings.policy = policy
    policies.from_file.update(tools)
    for name in policies.from_file.keys() - tools:
        del policies.from_file[name]


def stricter_tool(combined: ToolPolicy, parts: Sequence[ToolPolicy]) -> ToolPolicy:
    """Tighten what `policies.combined` made of `parts`, by those that come from the file."""
    for name, own in policies.from_file.copy().items():
        if settings.policy and own is not combined and any(own is part for part in parts):
            combined = _stricter(combined, settings.policy.tools[name])
    return combined


def _stricter(coded: ToolPolicy, filed: "ToolRule") -> ToolPolicy:
    risk, plan = max(coded.risk, filed.risk, key=_RISKS.index), coded.plan
    watch = [*_several(plan.watch if plan else None), *filed.watch]
    return ToolPolicy(
        _stricter_approval(coded.approval, filed),
        risk,
        ledger_plan(watch or None, (plan.action if plan else None) or filed.action, risk),
        coded.expected_errors + filed.expected_errors,
    )


def _stricter_approval(coded: Approval | None, filed: "ToolRule") -> Approval | None:
    if filed.approval is None:
        return coded
    approval = Approval(**filed.approval)
    if coded is None:
        return approval
    trusts: list[Any] = [coded.until_trust, approval.until_trust]
    expiries: list[Any] = [coded.expires, filed.approval.get("expires", coded.expires)]
    return replace(
        approval,
        wait=filed.approval.get("wait", coded.wait),
        expires=min(expiries),
        until_trust=None if None in trusts else max(trusts),
    )


def _several(watch: Any) -> list[Any]:
    if isinstance(watch, list | tuple | set | frozenset):
        return list(watch)
    return [] if watch is None else [watch]
