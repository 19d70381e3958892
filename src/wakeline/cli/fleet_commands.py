"""The commands for limits, kill switches and policy files."""

import os
from pathlib import Path
from typing import Annotated

import typer

import wakeline
from wakeline.api.fleet_verbs import limits_with, put_limit, put_switch
from wakeline.cli.numbers import typed_dollars, typed_number
from wakeline.cli.output import (
    NEGATIVE_ANSWER,
    Column,
    note,
    note_doubts,
    print_json,
    print_table,
    say,
)
from wakeline.cli.shared_options import By, Json, option
from wakeline.gates import policy_replay
from wakeline.reports import spelling
from wakeline.schema import policy_file
from wakeline.schema.fleet import Limit, LimitUsage, Switch
from wakeline.schema.fleet_rules import QUANTITIES, clock_time, limit_rule, said, typed_where
from wakeline.schema.formats import format_cost, format_time, plural, short_id
from wakeline.schema.times import parse_moment

Name = Annotated[str, typer.Argument(metavar="NAME", help="The limit's name.")]
Where = Annotated[
    list[str] | None,
    option("NAME=VALUE", "Only for this agent, user_id or label. May be repeated."),
]
AgentName = Annotated[str | None, option("NAME", "An agent or a workflow.")]
ToolName = Annotated[str | None, option("NAME", "A tool.")]
ModelName = Annotated[str | None, option("NAME", "A model.")]


def limits(
    policy: Annotated[
        str | None, option("FILE", "Show a policy file's limits too. Default: WAKELINE_POLICY.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the limits, with what has been used of them.

    Example: wakeline limits --policy wakeline.toml
    """
    path = policy or os.environ.get("WAKELINE_POLICY", "").strip()
    found = limits_with(policy_file.load(path).limits if path else ())
    if as_json:
        print_json(found)
    else:
        _print_limits(found)
    if not path:
        note("A policy file's limits hold too, and are not in the store: add --policy FILE.")


def set_limit(
    name: Name,
    per: Annotated[str, option("WINDOW", "hour, day or month.")],
    cost: Annotated[str | None, option("DOLLARS", "The most that model calls may cost.")] = None,
    tokens: Annotated[str | None, option("N", "The most tokens, in and out.")] = None,
    model_calls: Annotated[str | None, option("N", "The most model calls.")] = None,
    tool_calls: Annotated[str | None, option("N", "The most tool calls.")] = None,
    each: Annotated[
        str | None,
        option("KEY", "agent, user_id or a label: each of its values has its own allowance."),
    ] = None,
    where: Where = None,
    timezone: Annotated[str, option("ZONE", "Where days begin, such as Europe/Berlin.")] = "UTC",
    on_outage: Annotated[
        str, option("refuse|allow", "What happens to calls while the store is down.")
    ] = "refuse",
    as_json: Json = False,
) -> None:
    """Set a limit for all processes, or replace the one of this name.

    Give at least one of --cost, --tokens, --model-calls and --tool-calls. Past the limit, calls
    raise BudgetExceeded until the next hour, day or month.

    Examples:
      wakeline set-limit daily --per day --cost 50 --each tenant
      wakeline set-limit free --per hour --model-calls 100 --where plan=free
    """
    options = {
        "per": per,
        "cost": typed_dollars("--cost", cost),
        "tokens": _count("--tokens", tokens),
        "model_calls": _count("--model-calls", model_calls),
        "tool_calls": _count("--tool-calls", tool_calls),
        "each": each,
        "where": typed_where(where, "--where"),
        "timezone": timezone,
        "on_outage": on_outage,
    }
    rule = put_limit(limit_rule(name, options))
    [limit] = [limit for limit in limits_with(()) if limit.name == rule.name]
    if as_json:
        print_json(limit)
    else:
        _print_limits([limit])
    note_doubts(spelling.parts_of_limit(rule))


def _count(flag: str, typed: str | None) -> float | None:
    return None if typed is None else typed_number(flag, typed, "1000000", whole=True)


def remove_limit(name: Name) -> None:
    """Remove a limit.

    Example: wakeline remove-limit daily
    """
    wakeline.remove_limit(name)
    say(f"The limit {name} is removed.")


def disable(
    agent: AgentName = None,
    tool: ToolName = None,
    model: ModelName = None,
    where: Where = None,
    reason: Annotated[str | None, option("TEXT", "Kept on record, and put in the error.")] = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Switch off an agent, a tool or a model in all processes.

    Name one of the three. Calls of a disabled tool are denied, and runs that reach a disabled agent
    or model are paused.

    Example: wakeline disable --tool refund --where tenant=acme --reason "pays twice"
    """
    scope = typed_where(where, "--where")
    switch = put_switch(agent=agent, tool=tool, model=model, where=scope, reason=reason, by=by)
    _report(switch, "disabled", as_json)
    note_doubts(spelling.parts_of_switch(switch))


def enable(
    agent: AgentName = None,
    tool: ToolName = None,
    model: ModelName = None,
    where: Where = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Lift a switch that `disable` made.

    Give the same name and --where as for that switch. `wakeline disabled` lists them.

    Example: wakeline enable --tool refund --where tenant=acme
    """
    switch = wakeline.enable(
        agent=agent, tool=tool, model=model, where=typed_where(where, "--where"), by=by
    )
    _report(switch, "enabled", as_json)


def disabled(
    history: Annotated[bool, typer.Option("--history", help="Lifted switches too.")] = False,
    as_json: Json = False,
) -> None:
    """List what is switched off, by whom and why.

    Example: wakeline disabled --history
    """
    switches = wakeline.list_disabled(history=history)
    if as_json:
        print_json(switches)
        return
    columns: list[Column | str] = ["Disabled", "For", "Since", "By", Column("Reason", wrap=True)]
    rows = []
    for each in switches:
        scope, since = said(each.where) or "everyone", format_time(each.disabled_at)
        lifted = [each.enabled_at and format_time(each.enabled_at), each.enabled_by]
        rows.append([_target(each), scope, since, each.by, each.reason, *(lifted * history)])
    print_table(columns + ["Enabled", "By"] * history, rows, empty="Nothing is disabled.")


def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A policy, in TOML.")],
    since: Annotated[
        str | None, option("WHEN", "Also show what it would have done to the runs since then.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Name each mistake in a policy file, and exit 1 if it has any.

    Example: wakeline policy check wakeline.toml --since 7d
    """
    start = None if since is None else parse_moment(since, "--since")
    policy, mistakes = policy_file.read(file)
    effects = policy_replay.effects(policy, start) if start and not mistakes else None
    if as_json:
        runs = None if effects is None else [effect._asdict() for effect in effects]
        print_json({"mistakes": [mistake._asdict() for mistake in mistakes], "runs": runs})
    elif mistakes:
        for mistake in mistakes:
            say(f"{file}: {mistake}")
    else:
        sizes = {
            "tool": len(policy.tools),
            "agent": len(policy.agents),
            "limit": len(policy.limits),
        }
        say(f"{file} is valid: ", ", ".join(plural(n, noun) for noun, n in sizes.items()), ".")
        if effects is not None:
            print_table(
                ["Run", "Agent", "Would", "Because of", "For", Column("Calls", right=True)],
                map(_effect_row, effects),
                empty="It would have stopped no stored run, and made none ask.",
            )
    if start:
        note_doubts(spelling.parts_of_policy(policy))
    if mistakes:
        raise typer.Exit(NEGATIVE_ANSWER)


def _effect_row(e: policy_replay.Effect) -> list[object]:
    run = short_id(e.run_id) if e.run_id else "(no run)"
    return [run, e.agent, e.effect, e.key, e.whose, f"{e.calls:,}"]


def _print_limits(found: list[Limit]) -> None:
    rows = []
    for limit in found:
        name = limit.name + (" (policy)" if limit.source == "policy" else "")
        usages: list[LimitUsage | None] = [*limit.usage]
        for usage in usages or [None]:
            whose = dict(limit.where)
            if limit.each:
                whose[limit.each] = "(each)" if usage is None else usage.key or "(none)"
            per = f"{limit.per}, {limit.timezone}"
            resets = usage and clock_time(usage.resets_at, limit.timezone)
            rows.append([name, said(whose) or "everyone", per, _used(limit, usage), resets])
    columns: list[Column | str] = ["Limit", "For", Column("Per", spare=1), "Used", "Resets"]
    print_table(columns, rows, empty="The store has no limit. `wakeline set-limit` makes one.")


def _used(limit: Limit, usage: LimitUsage | None) -> str:
    parts = []
    for quantity in QUANTITIES:
        if (allowed := getattr(limit, quantity)) is not None:
            used = getattr(usage, quantity, 0)
            if quantity == "cost":
                parts.append(f"{format_cost(used)} of {format_cost(allowed)}")
            else:
                parts.append(f"{used:,} of {allowed:,} {quantity.replace('_', ' ')}")
    if usage and usage.estimated_calls:
        parts.append(f"{plural(usage.estimated_calls, 'call')} estimated")
    return ", ".join(parts) + (" (spent)" if usage and usage.spent else "")


def _target(switch: Switch) -> str:
    kind = "agent" if switch.agent else "tool" if switch.tool else "model"
    return f"{kind} {getattr(switch, kind)}"


def _report(switch: Switch, state: str, as_json: bool) -> None:
    if as_json:
        print_json(switch)
        return
    say(f"The {_target(switch)} is {state} for {said(switch.where) or 'everyone'}.")
    if switch.enabled_at and not switch.tool:
        note("`wakeline runs --status paused` lists the runs that wait to be continued.")
