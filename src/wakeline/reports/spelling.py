"""A mistyped rule or filter matches nothing, so say which part of it no stored run has."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import TYPE_CHECKING, NamedTuple

from wakeline.schema.errors import StoreError
from wakeline.schema.fleet import Switch
from wakeline.schema.fleet_rules import LimitRule, stands_for
from wakeline.store import Tx, active, run_search, run_table

if TYPE_CHECKING:
    from wakeline.schema.policy_file import Policy

_OWN_KEYS = ("agent", "user_id")


class Part(NamedTuple):
    key: str
    value: str | None = None  # None: any value will do
    is_name: bool = False  # of a tool, an agent or a model


def parts_of(where: Mapping[str, str]) -> list[Part]:
    return [Part(key, value, key == "agent") for key, value in where.items()]


def parts_of_switch(switch: Switch) -> list[Part]:
    named = ((kind, getattr(switch, kind)) for kind in ("tool", "agent", "model"))
    return [Part(kind, name, True) for kind, name in named if name] + parts_of(switch.where)


def parts_of_limit(rule: LimitRule) -> list[Part]:
    return parts_of(rule.where) + ([Part(rule.each)] if rule.each else [])


def parts_of_policy(policy: "Policy") -> list[Part]:
    return [
        *(Part("tool", name, True) for name in policy.tools),
        *(Part("agent", name, True) for name in policy.agents),
        *(part for rule in policy.limits for part in parts_of_limit(rule)),
    ]


def doubts(parts: Iterable[Part], *, if_unused: bool = True) -> list[str]:
    """Without `if_unused`, a store with no runs yet is no reason to doubt."""
    found = []
    if parts := list(parts):
        # What it doubts is already in force, so a failure here must not read as its failure.
        with suppress(StoreError), active.require().reading() as tx:
            is_used = if_unused or not run_table.is_empty(tx)
            for what, meant in filter(None, (_unseen(tx, part) for part in parts)):
                if is_used or meant:
                    hint = f" Did you mean {meant!r}?" if meant else ""
                    found.append(f"No stored run has the {what}, so check its spelling.{hint}")
    return list(dict.fromkeys(found))


def hint_for(filters: Mapping[str, object]) -> str:
    """For an empty result: a sentence on the names that were asked for, or nothing."""
    for key in "agent", "tool", "model":
        if isinstance(typed := filters.get(key), str):
            with active.require().reading() as tx:
                known = _names(tx, key)
            # A filter may match nothing for other reasons, so only letter case is doubted.
            if typed not in known and (meant := _nearest(typed.strip(), known, likeness=1)):
                return f"Did you mean the {key} {meant!r}?"
    exact = ("user_id", "conversation_id", "case", "version", "provider", "labels")
    return "Names must match exactly, in letter case too." * any(map(filters.get, exact))


def _unseen(tx: Tx, part: Part) -> tuple[str, str | None] | None:
    """What no run has, and what may have been meant."""
    key, value, is_name = part
    if is_name and value:
        known = _names(tx, key)
        if len(known) >= run_search.MAX_NAMES or any(stands_for(key, value, n) for n in known):
            return None
        return f"{key} {value!r}", _nearest(value, known)
    if key not in _OWN_KEYS and not run_table.having(tx, key):
        return f"label {key!r}", _nearest(key, [*_OWN_KEYS, *run_search.names(tx, "labels")])
    if value is None or run_table.having(tx, key, value):
        return None
    cases = value.lower(), value.upper(), value.title()
    return f"{key} {value!r}", next((c for c in cases if run_table.having(tx, key, c)), None)


def _names(tx: Tx, kind: str) -> list[str]:
    return run_search.names(tx, "agents" if kind == "agent" else "calls")


def _nearest(typed: str, known: list[str], likeness: float = 0.7) -> str | None:
    folded = {name.casefold(): name for name in known}
    return next(
        (folded[near] for near in get_close_matches(typed.casefold(), folded, 1, likeness)), None
    )
