"""Checks and masks a change that a caller reports."""

import os
from decimal import Decimal
from typing import Any

from wakeline.content.shortening import SHORTENED
from wakeline.ledger import masking
from wakeline.schema.enums import Action, ChangeRisk, Reversible
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.limits import amount

MAX_TEXT = 32_768


def check(
    action: str,
    target: str | os.PathLike[str],
    *,
    before: object,
    after: object,
    reversible: str | bool,
    rollback: str | None,
    risk: str | None,
    notified: bool,
    description: str | None,
    status: int | str | None,
    cost: float | None,
) -> dict[str, Any]:
    """Returns the fields of a `Change`."""
    action = Action(action)
    if not isinstance(target, str | bytes | os.PathLike) or not (name := os.fsdecode(target)):
        raise ConfigurationError(f"a change's target is a path, a URL or a name, not {target!r}")
    if isinstance(reversible, bool):
        reversible = Reversible.YES if reversible else Reversible.NO
    if not isinstance(notified, bool):
        raise ConfigurationError(f"notified must be True or False, not {notified!r}")
    if callable(rollback):
        raise ConfigurationError("rollback= is text for a person to follow, and is never called")
    is_config = action is Action.CONFIG
    # The target names the setting itself when the states are plain values.
    is_setting = is_config and not any(map(masking.is_mapping, (before, after)))
    return {
        "action": action,
        "target": _text(name),
        "before": masking.mask_setting(name if is_setting else "", before),
        "after": masking.mask_setting(name if is_setting else "", after),
        "fields": masking.changed_fields(before, after) if is_config else (),
        "reversible": Reversible(reversible),
        "rollback": _text(rollback),
        "risk": None if risk is None else ChangeRisk(risk),
        "notified": notified,
        "description": _text(description),
        "status": int(status) if isinstance(status, int) else _text(status),
        "cost": None if cost is None else amount("cost", _as_float(cost)),
    }


def _text(value: object) -> str | None:
    if value is None:
        return None
    text = masking.mask_text(str(value)[: 2 * MAX_TEXT])
    return text if len(text) <= MAX_TEXT else text[:MAX_TEXT] + SHORTENED


def _as_float(cost: object) -> object:
    return float(cost) if isinstance(cost, Decimal) else cost
