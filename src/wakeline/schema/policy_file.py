"""A policy file: gates in TOML. Reading one finds all its mistakes, and applies nothing."""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from wakeline._runtime.interrupts import pass_on
from wakeline.schema import fleet_rules
from wakeline.schema.enums import Action, ChangeRisk
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.fleet_rules import LimitRule
from wakeline.schema.limits import Approval, Budget

MAX_BYTES = 2**20

_SECTIONS = ("tools", "agents", "limits")
_TOOL_OPTIONS = ("approval", "risk", "action", "watch", "expected_errors")
_APPROVAL_OPTIONS = ("wait", "expires", "until_trust")
_BUDGET_OPTIONS = {field.name: field.default for field in fields(Budget)}

Key = tuple[str, ...]


class Mistake(NamedTuple):
    key: str  # empty if the file cannot be read at all
    problem: str

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}" if self.key else self.problem


class ToolRule(NamedTuple):
    approval: Mapping[str, Any] | None = None  # the options of `Approval` that the file gives
    risk: ChangeRisk | None = None
    action: Action | None = None
    watch: tuple[str, ...] = ()
    expected_errors: tuple[type[BaseException], ...] = ()


@dataclass(frozen=True)
class Policy:
    """The names of tools and agents are case-folded."""

    tools: dict[str, ToolRule]
    agents: dict[str, Budget]
    limits: list[LimitRule]


def load(path: object) -> Policy:
    """Raises `ConfigurationError`, with every mistake."""
    if not isinstance(path, str | os.PathLike):
        raise ConfigurationError(f"policy must be the path of a TOML file, not {path!r}")
    policy, mistakes = read(Path(path))
    if mistakes:
        listed = "".join(f"\n  {mistake}" for mistake in mistakes)
        raise ConfigurationError(f"the policy {os.fspath(path)} cannot be used:{listed}")
    return policy


def read(path: Path) -> tuple[Policy, list[Mistake]]:
    reader = _Reader()
    with reader.at():
        reader.read(_parse(path))
    return reader.policy, reader.mistakes


def _parse(path: Path) -> dict[str, Any]:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ConfigurationError(f"it is larger than {MAX_BYTES >> 20} MiB")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        pass_on()
        raise ConfigurationError(f"it cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigurationError("it is not UTF-8 text: save it in that encoding") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigurationError(f"it is not valid TOML: {error}") from None


class _Reader:
    def __init__(self) -> None:
        self.policy = Policy({}, {}, [])
        self.mistakes: list[Mistake] = []
        self._limits: dict[str, LimitRule] = {}

    @contextmanager
    def at(self, *key: str) -> Iterator[None]:
        """What the block finds wrong is a mistake at this key, and reading goes on."""
        try:
            yield
        except ValueError as error:
            parts = (p if re.fullmatch(r"[\w-]+", p) else json.dumps(p) for p in key)
            problem = re.sub(r"^(?:Budget|Approval)\((\w+)=\)", r"\1", str(error))
            self.mistakes.append(Mistake(".".join(parts), problem))

    def read(self, document: dict[str, Any]) -> None:
        if not document:  # as a failed copy or mount leaves it
            raise ConfigurationError("it is empty. For a policy with no gates, write [tools]")
        entries = {"tools": self._tool, "agents": self._agent, "limits": self._limit}
        for section, table in self._options((), document, _SECTIONS, _table).items():
            for name, entry in table.items():
                with self.at(section, name):
                    if fleet_rules.checked_name("a name", name) != name:
                        raise ConfigurationError("a name cannot start or end with a space")
                    entries[section]((section, name), _table(f"{section}.NAME", entry))

    def _options(
        self, key: Key, table: dict[str, Any], known: Collection[str], check: Callable[..., Any]
    ) -> dict[str, Any]:
        """Those that are right, as `check` returns them."""
        options = {}
        for typed, value in table.items():
            with self.at(*key, typed):
                option = re.sub(r"[ -]", "_", typed.strip().lower())
                if option not in known:
                    raise ConfigurationError(_unknown(option, value, known))
                if option in options:
                    raise ConfigurationError(f"{option} is given twice")
                options[option] = check(option, value)
        return options

    def _tool(self, key: Key, table: dict[str, Any]) -> None:
        def check(option: str, value: Any) -> Any:
            if option != "approval":
                return _tool_option(option, value)
            if isinstance(value, dict):
                return self._options((*key, option), value, _APPROVAL_OPTIONS, _approval_option)
            return {} if _flag(option, value) else None

        rule = ToolRule(**self._options(key, table, _TOOL_OPTIONS, check))
        _put(self.policy.tools, key[1], rule)

    def _agent(self, key: Key, table: dict[str, Any]) -> None:
        options = self._options(key, table, _BUDGET_OPTIONS, _budget_option)
        _put(self.policy.agents, key[1], Budget(**options))

    def _limit(self, key: Key, table: dict[str, Any]) -> None:
        options = self._options(key, table, LimitRule._fields[1:], fleet_rules.check)
        if len(options) == len(table):  # or a wrong option would be called missing as well
            rule = fleet_rules.limit_rule(key[1], options)
            _put(self._limits, key[1], rule)
            self.policy.limits.append(rule)


def _put(table: dict[str, Any], name: str, entry: object) -> None:
    if name.casefold() in table:
        raise ConfigurationError("this name is given twice, as names match in any letter case")
    table[name.casefold()] = entry


def _unknown(option: str, value: object, known: Collection[str]) -> str:
    if option == "when":
        return "a condition is a function, so it stays in the code. In this file a tool always asks"
    if close := difflib.get_close_matches(option, list(known), 1):
        return f"there is no such key. Did you mean {close[0]}?"
    dots = ". Put a name that has dots in quotes" if isinstance(value, dict) else ""
    return f"there is no such key: use one of {', '.join(known)}{dots}"


def _table(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ConfigurationError(f"this must be a table, under [{name}], not {value!r}")
    return value


def _flag(option: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ConfigurationError(f"{option} must be true or false, with no quotes, not {value!r}")
    return value


def _approval_option(option: str, value: Any) -> Any:
    return getattr(Approval(**{option: value}), option)


def _budget_option(option: str, value: Any) -> Any:
    if isinstance(_BUDGET_OPTIONS[option], bool):
        return _flag(option, value)
    return getattr(Budget(**{option: value}), option)


def _tool_option(option: str, value: Any) -> Any:
    if option in ("risk", "action"):
        return ChangeRisk(value) if option == "risk" else Action(value)
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) and text for text in texts):
        raise ConfigurationError(f"{option} must be text, or a list of texts, not {value!r}")
    return tuple(texts) if option == "watch" else tuple(map(_exception_class, texts))


def _exception_class(name: str) -> type[BaseException]:
    try:
        found = resolve_name(name if "." in name or ":" in name else f"builtins.{name}")
    except (ImportError, AttributeError, ValueError):
        found = None
    if not (isinstance(found, type) and issubclass(found, BaseException)):
        raise ConfigurationError(
            f"{name!r} is no exception that can be imported here, as KeyError or shop.NotFound is"
        )
    return found
