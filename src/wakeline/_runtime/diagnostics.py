"""The eight diagnostics modules, each a switch on a logger of its own.

Test the switch before anything is built, so that a module that is off costs one attribute read:

    if MEMORY.on:
        MEMORY.write("store.batch", spans=len(spans), seconds=seconds)
"""

import logging
from collections.abc import Iterable

from wakeline._runtime.faults import contained
from wakeline.schema.errors import ConfigurationError


class Module:
    __slots__ = ("logger", "name", "on")

    def __init__(self, name: str) -> None:
        self.name = name
        self.logger = logging.getLogger(f"wakeline.diagnostics.{name}")
        self.on = False

    def write(self, event: str, /, **fields: object) -> None:
        """Log timings, decisions and counts. A field is never content, and `None` is left out."""
        with contained("writing a diagnostic"):
            data = {name: value for name, value in fields.items() if value is not None}
            self.logger.debug(event, extra={"wakeline": data}, stacklevel=2)


ACTIONS = Module("actions")  # executions
WORKFLOWS = Module("workflows")  # phases and commits
GOVERNANCE = Module("governance")  # gates and scores
SUPERVISION = Module("supervision")  # pause, abort and escalation
MEMORY = Module("memory")  # the store, caches and checkpoints
COMMS = Module("comms")  # handoffs and export
TOOLS = Module("tools")  # tool calls
ENGINE = Module("engine")  # steps

MODULES = {
    module.name: module
    for module in (ACTIONS, WORKFLOWS, GOVERNANCE, SUPERVISION, MEMORY, COMMS, TOOLS, ENGINE)
}
any_on = False


def parse(names: str | Iterable[str]) -> frozenset[str]:
    """Read a list of modules, or one string of them such as `"tools, engine"` or `"all"`."""
    if isinstance(names, str):
        names = names.replace(",", " ").split()
    valid = f"use any of {', '.join(MODULES)}, or all"
    if not isinstance(names, Iterable):
        raise ConfigurationError(f"diagnostics= takes names, not {names!r}: {valid}")
    chosen = frozenset(str(name).strip().lower() for name in names)
    if unknown := sorted(chosen - {*MODULES, "all"}):
        raise ConfigurationError(f"{unknown[0]!r} is not a diagnostics module: {valid}")
    return frozenset(MODULES) if "all" in chosen else chosen


def switch(names: frozenset[str]) -> None:
    """Turn these modules on and the others off. One that is on ignores the log's level."""
    global any_on
    any_on = bool(names)
    for name, module in MODULES.items():
        if module.on != (name in names):
            module.on = name in names
            module.logger.setLevel(logging.DEBUG if module.on else logging.NOTSET)
