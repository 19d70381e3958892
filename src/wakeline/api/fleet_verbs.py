"""Set and read limits and kill switches, from any process."""

import getpass
import os
import time
from collections.abc import Iterable, Mapping, Sized

from wakeline._runtime.faults import logger
from wakeline._runtime.interrupts import pass_on
from wakeline._runtime.settings import settings
from wakeline.gates import rule_book
from wakeline.gates.metering import Allowance
from wakeline.gates.supervision import MAX_REASON_LENGTH
from wakeline.reports import spelling
from wakeline.schema.errors import ConfigurationError, InvalidTransition
from wakeline.schema.fleet import Limit, LimitUsage, Switch
from wakeline.schema.fleet_rules import (
    QUANTITIES,
    LimitRule,
    SwitchRule,
    checked_name,
    checked_where,
    limit_rule,
)
from wakeline.schema.limits import flag
from wakeline.schema.record import moment
from wakeline.store import Tx, active, deliveries, meters, rule_tables

# Of each. Every call is matched against all of them.
MAX_RULES = 1000


def set_limit(
    name: str,
    *,
    per: str,
    cost: float | None = None,
    tokens: int | None = None,
    model_calls: int | None = None,
    tool_calls: int | None = None,
    each: str | None = None,
    where: Mapping[str, object] | None = None,
    timezone: str = "UTC",
    on_outage: str = "refuse",
) -> None:
    """Limit what all processes on this store may use. Past it, calls raise `BudgetExceeded`.

    It replaces the limit of this name, whose usage so far still counts.

    Args:
        per: `"hour"`, `"day"` or `"month"`, by the calendar of `timezone`.
        cost: US dollars. Give it, `tokens`, `model_calls` or `tool_calls`, or several.
        each: `"agent"`, `"user_id"` or a label's name. Each of its values has its own allowance.
        where: Cover only the calls that have all these values, as in `{"plan": "free"}`.
        on_outage: Whether to `"refuse"` or `"allow"` calls while the store cannot be reached.
    """
    options = dict(locals())
    rule = put_limit(limit_rule(options.pop("name"), options))
    _warn_of_doubts(spelling.parts_of_limit(rule))


def put_limit(rule: LimitRule) -> LimitRule:
    """Returns it as it is stored: a limit keeps the first spelling of its name."""
    store = active.require()
    with store.transaction() as tx:
        tx.lock("limits")
        names = _limit_names(tx)
        rule = rule._replace(name=names.pop(rule.name.casefold(), rule.name))
        _check_room("limits", names)
        rule_tables.put_limit(tx, rule)
    rule_book.changed(store)
    return rule


def remove_limit(name: str) -> None:
    """Remove a limit that `set_limit` made. Raises `InvalidTransition` if there is none."""
    name, store = checked_name("a limit's name", name), active.require()
    with store.transaction(create=False) as tx:
        if name.casefold() not in (names := _limit_names(tx)):
            raise InvalidTransition(
                f"the store has no limit {name!r}; it has"
                f" {', '.join([*names.values()][:20]) or 'none'}."
                " A policy's limits are removed in its file"
            )
        rule_tables.remove_limit(tx, names[name.casefold()])
    rule_book.changed(store)


def _limit_names(tx: Tx) -> dict[str, str]:
    return {rule.name.casefold(): rule.name for rule in rule_tables.limits(tx)}


def _warn_of_doubts(parts: Iterable[spelling.Part]) -> None:
    for doubt in spelling.doubts(parts, if_unused=False):
        logger.warning("A limit or kill switch may cover no call. %s", doubt)


def list_limits() -> list[Limit]:
    """The store's limits and those of this process's policy, with their present usage."""
    return limits_with(settings.policy.limits if settings.policy else ())


def limits_with(of_policy: Iterable[LimitRule]) -> list[Limit]:
    with active.require().reading() as tx:
        sources = ("store", rule_tables.limits(tx)), ("policy", of_policy)
        return [
            Limit(**rule._asdict(), source=source, usage=_usage(tx, rule, time.time()))
            for source, rules in sources
            for rule in rules
        ]


def _usage(tx: Tx, rule: LimitRule, now: float) -> list[LimitUsage]:
    keys = meters.keys(tx, rule.name, rule.each, rule.window(now)[0]) if rule.each else [None]
    models, tools = rule.quantities("model"), rule.quantities("tool")
    rows = []
    for key in sorted(keys, key=lambda key: (key is None, key)):
        allowance = Allowance.of(rule, key, now)
        total = meters.used(tx, allowance.meter, allowance.start, allowance.end)
        if any(total) or not rule.each:
            spent = meters.spent(tx, allowance.meter, allowance.start, total)
            row = LimitUsage(
                key=key,
                cost=spent.cost / meters.UNITS_PER_DOLLAR if models else None,
                tokens=spent.tokens if models else None,
                model_calls=spent.model_calls if models else None,
                tool_calls=spent.tool_calls if tools else None,
                estimated_calls=spent.estimated_calls,
                spent=bool(allowance.reached(spent, QUANTITIES)),
                resets_at=allowance.resets_at,
            )
            rows.append(row)
    return rows


def disable(
    *,
    agent: str | None = None,
    tool: str | None = None,
    model: str | None = None,
    where: Mapping[str, object] | None = None,
    reason: str | None = None,
    by: str | None = None,
) -> Switch:
    """Switch off one agent, tool or model in all processes on this store, within a second.

    The tool raises `ApprovalDenied`, and the agent or model `RunPaused`. If that same switch is
    already in force, it stays as it is.

    Args:
        where: Only for the calls that have all these values, as in `{"tenant": "acme"}`.
        reason: Kept on record, and part of the error, which a model may be shown.
        by: Who decides. By default, this process's login.
    """
    switch = put_switch(agent=agent, tool=tool, model=model, where=where, reason=reason, by=by)
    _warn_of_doubts(spelling.parts_of_switch(switch))
    return switch


def put_switch(**options: object) -> Switch:
    """As `disable`, for a caller that shows doubts about the spelling itself."""
    wanted, store = _switch(**options), active.require()
    with store.transaction() as tx:
        tx.lock("switches")
        standing = rule_tables.switches(tx)
        same = [each for each in _namesakes(standing, wanted) if each.where == wanted.where]
        if not same:
            _check_room("kill switches", standing)
            rule_tables.add_switch(tx, wanted)
    rule_book.changed(store)
    return _record(same[0] if same else wanted)


def enable(
    *,
    agent: str | None = None,
    tool: str | None = None,
    model: str | None = None,
    where: Mapping[str, object] | None = None,
    by: str | None = None,
) -> Switch:
    """Lift the switch that `disable` made for this agent, tool or model, with this `where`.

    It raises `InvalidTransition` if there is none. The runs that it paused can go on, unless a
    person or another switch has paused them too. `by` says who decides.
    """
    wanted, store = _switch(agent, tool, model, where, None, by), active.require()
    with store.transaction(create=False) as tx:
        tx.lock("switches")
        alike = _namesakes(rule_tables.switches(tx), wanted)
        if (found := next((each for each in alike if each.where == wanted.where), None)) is None:
            others = "; ".join(map(str, alike[:20]))
            hint = f"There is one for {others}" if alike else "`wakeline disabled` lists them"
            raise InvalidTransition(f"there is no switch for exactly {wanted}. {hint}")
        enabled_ns = rule_tables.lift_switch(tx, found.id, wanted.by)
        deliveries.enabled(tx, deliveries.after(rule_book.FRESH_FOR))
    rule_book.changed(store)
    return _record(found, wanted.by, enabled_ns)


def list_disabled(*, history: bool = False) -> list[Switch]:
    """The kill switches in force, oldest first. With `history`, those that were lifted too."""
    history = flag("history", history)
    with active.require().reading() as tx:
        found = [_record(switch) for switch in rule_tables.switches(tx)]
        found += [_record(*each) for each in rule_tables.lifted_switches(tx)] if history else []
    return sorted(found, key=lambda switch: switch.disabled_at)


def login() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        pass_on()
        return None


def _switch(
    agent: object = None,
    tool: object = None,
    model: object = None,
    where: object = None,
    reason: object = None,
    by: object = None,
) -> SwitchRule:
    targets = {"agent": agent, "tool": tool, "model": model}
    if len(named := [kind for kind, name in targets.items() if name is not None]) != 1:
        raise ConfigurationError(
            "a switch names exactly one agent, tool or model. For the tool or the model of one"
            " agent, put the agent in `where`"
        )
    return SwitchRule(
        id=os.urandom(16).hex(),
        kind=named[0],
        name=checked_name(named[0], targets[named[0]]),
        where=checked_where(where),
        reason=str(reason)[:MAX_REASON_LENGTH] if reason else None,
        by=checked_name("by", by) if by else login(),
        disabled_ns=time.time_ns(),
    )


def _namesakes(switches: list[SwitchRule], wanted: SwitchRule) -> list[SwitchRule]:
    target = wanted.kind, wanted.name.casefold()
    return [each for each in switches if (each.kind, each.name.casefold()) == target]


def _check_room(what: str, others: Sized) -> None:
    if len(others) >= MAX_RULES:
        raise ConfigurationError(f"a store holds at most {MAX_RULES:,} {what}: remove one first")


def _record(switch: SwitchRule, enabled_by: str | None = None, enabled_ns: int = 0) -> Switch:
    return Switch(
        **{switch.kind: switch.name},
        where=dict(switch.where),
        reason=switch.reason,
        by=switch.by,
        disabled_at=moment(switch.disabled_ns),
        enabled_by=enabled_by,
        enabled_at=moment(enabled_ns) if enabled_ns else None,
    )
