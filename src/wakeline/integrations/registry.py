"""Which libraries wakeline patches, from which version, and when."""

import re
import sys
from collections.abc import Iterable
from functools import cache, partial
from importlib import import_module, metadata
from operator import attrgetter
from typing import Literal, NamedTuple

import wrapt

from wakeline._runtime.faults import report
from wakeline._runtime.interrupts import pass_on
from wakeline._runtime.state import Part, Stage, runtime
from wakeline.integrations.patching import Patches, wait_for_import
from wakeline.schema.errors import ConfigurationError

ENTRY_POINT_GROUP = "wakeline.integrations"
"""An entry point's name is the module to wait for, and its value a `patch(patches)` function."""


class Integration(NamedTuple):
    name: str
    trigger: str  # it is patched when the program imports this module
    distribution: str | None
    lowest: str | None
    module: str  # ours, with a `patch(patches)` function; or `module:function`


INTEGRATIONS: tuple[Integration, ...] = (
    # Providers
    Integration("openai", "openai", "openai", "1.100.0", "wakeline.integrations.openai"),
    Integration("anthropic", "anthropic", "anthropic", "0.60.0", "wakeline.integrations.anthropic"),
    Integration("gemini", "google.genai", "google-genai", "1.50.0", "wakeline.integrations.gemini"),
    Integration(
        "bedrock", "botocore.client", "botocore", "1.38.0", "wakeline.integrations.bedrock"
    ),
    Integration("litellm", "litellm", "litellm", "1.77.7", "wakeline.integrations.litellm"),
    Integration("http", "wakeline", None, None, "wakeline.integrations.wire"),
    Integration("dspy", "dspy", "dspy", "3.5.1", "wakeline.integrations.dspy"),
    # Frameworks
    Integration(
        "openai-agents", "agents", "openai-agents", "0.28.0", "wakeline.integrations.openai_agents"
    ),
    Integration(
        "langchain", "langchain_core", "langchain-core", "1.1.0", "wakeline.integrations.langchain"
    ),
    Integration(
        "langgraph",
        "langgraph.pregel",
        "langgraph",
        "1.0.2",
        "wakeline.integrations.langchain.graphs",
    ),
    Integration(
        "pydantic-ai",
        "pydantic_ai",
        "pydantic-ai-slim",
        "2.82.0",
        "wakeline.integrations.pydantic_ai",
    ),
    Integration(
        "google-adk", "google.adk", "google-adk", "2.17.1", "wakeline.integrations.google_adk"
    ),
    Integration("strands", "strands", "strands-agents", "1.70.0", "wakeline.integrations.strands"),
    Integration("mcp", "mcp", "mcp", "2.3.0", "wakeline.integrations.mcp"),
    # Frameworks that are followed through `wakeline.plugins` alone
    Integration("crewai", "crewai", "crewai", "1.15.44", "wakeline.integrations.crewai"),
    Integration(
        "llama-index",
        "llama_index.core",
        "llama-index-core",
        "0.14.26",
        "wakeline.integrations.llama_index",
    ),
    Integration(
        "smolagents", "smolagents", "smolagents", "1.26.0", "wakeline.integrations.smolagents"
    ),
    Integration("agno", "agno", "agno", "3.1.10", "wakeline.integrations.agno"),
)


class Status(NamedTuple):
    """`ready` will be patched when the program imports it; `off` was not asked for."""

    name: str
    state: Literal["patched", "ready", "off", "absent", "unsupported", "failed"]
    version: str | None
    detail: str


_hooked: set[str] = set()


class _Installed(Part):
    stage = Stage.PATCHES

    def __init__(self) -> None:
        self.wanted: set[str] = set()
        self.patched: dict[str, Patches] = {}
        self.barred: dict[str, Patches] = {}
        self.failed: dict[str, str] = {}

    def close(self) -> None:
        self.wanted.clear()
        for changed in self.barred, self.patched:
            while changed:
                changed.popitem()[1].undo()


def install(names: Iterable[str] | None = None) -> None:
    """Patch the named libraries, or all that fit, now or when the program imports them."""
    installed = runtime.get(_Installed)
    chosen = _known() if names is None else resolve(names)
    for integration in chosen:
        if integration.name not in installed.wanted:
            installed.wanted.add(integration.name)
            if integration.trigger in sys.modules:
                _patch(integration)
            elif integration.name not in _hooked:  # wrapt cannot take a hook back
                _hooked.add(integration.name)
                wrapt.register_post_import_hook(partial(_patch, integration), integration.trigger)
        if names is not None and integration.name in installed.failed:
            raise ConfigurationError(f"integrations: {installed.failed[integration.name]}")


def uninstall() -> None:
    runtime.drop(_Installed)


def resolve(names: Iterable[str]) -> list[Integration]:
    """The integrations of these names. Raises if one is unknown, not installed or too old."""
    if not isinstance(names, Iterable):
        raise ConfigurationError(f"integrations must be a list of names, not {names!r}")
    by_name = {
        _plain(alias): integration
        for field in ("distribution", "name")
        for integration in _known()
        if (alias := getattr(integration, field))
    }
    chosen = []
    for name in names.replace(",", " ").split() if isinstance(names, str) else names:
        if (integration := by_name.get(_plain(name))) is None:
            choices = ", ".join(known.name for known in _known())
            raise ConfigurationError(f"integrations: {name!r} is not one of {choices}")
        if misfit := _misfit(integration):
            raise ConfigurationError(f"integrations: {misfit.detail}")
        chosen.append(integration)
    return chosen


def status() -> list[Status]:
    """What is patched, what is not and why. It imports none of the libraries."""
    return [_status(integration) for integration in _known()]


def follows(module: str) -> bool:
    """Whether an integration was asked for that waits for this module's package."""
    installed = runtime.find(_Installed)
    return installed is not None and any(
        each.name in installed.wanted
        and (f"{module}.".startswith(f"{each.trigger}.") or each.trigger.startswith(f"{module}."))
        for each in _known()
    )


def is_patched(name: str) -> bool:
    return name in runtime.get(_Installed).patched


def awaited(name: str) -> list[str]:
    """The modules of a patched library that it may import only on first use."""
    installed = runtime.get(_Installed)
    return list(installed.patched[name].awaited) if name in installed.patched else []


def _status(integration: Integration) -> Status:
    installed = runtime.get(_Installed)
    name, version = integration.name, _version(integration)
    if name in installed.failed:
        return Status(name, "failed", version, installed.failed[name])
    if (patches := installed.patched.get(name)) is not None:
        missed = f"except {', '.join(patches.missed)}, not found" if patches.missed else ""
        return Status(name, "patched", version, missed)
    if misfit := _misfit(integration):
        return misfit
    if name in installed.wanted:
        return Status(name, "ready", version, f"patched when {integration.trigger} is imported")
    return Status(name, "off", version, "not asked for")


def _patch(integration: Integration, _module: object = None) -> None:
    installed = runtime.get(_Installed)
    name = integration.name
    patches = Patches(name, lambda path: _fail(name, f"{name} has no {path}: use another release"))
    try:
        if name not in installed.wanted:
            return
        if misfit := _misfit(integration):
            if misfit.state == "unsupported":
                _bar(name, misfit.detail)
            return
        wait_for_import(integration.trigger)
        # setdefault, and no lock: this runs inside imports, which hold locks of their own.
        if installed.patched.setdefault(name, patches) is patches:
            module, _, function = integration.module.partition(":")
            attrgetter(function.strip() or "patch")(import_module(module.strip()))(patches)
    except Exception as error:
        installed.patched.pop(name, None)
        patches.undo()
        pass_on()
        _fail(name, f"{name} could not be patched: {error!r}")
        report(f"patching {name}", error)


def _fail(name: str, problem: str) -> None:
    installed = runtime.get(_Installed)
    installed.failed.setdefault(name, problem)
    _bar(name, problem)


def _bar(name: str, problem: str) -> None:
    installed = runtime.get(_Installed)
    if installed.barred.setdefault(name, patches := Patches(name)) is patches:
        from wakeline.integrations import barriers

        barriers.put_up(patches, problem)


def _misfit(integration: Integration) -> Status | None:
    name, _, distribution, lowest, _ = integration
    if distribution is None or lowest is None:
        return None
    advice = f"pip install '{distribution}>={lowest}'"
    if (version := _version(integration)) is None:
        # A frozen or vendored program has the library without its metadata.
        if hasattr(sys.modules.get(integration.trigger), "__version__"):
            return None
        return Status(name, "absent", None, f"{distribution} is not installed: {advice}")
    if _numbers(version) < _numbers(lowest):
        return Status(
            name, "unsupported", version, f"{distribution} {version} is too old: {advice}"
        )
    return None


def _version(integration: Integration) -> str | None:
    # A package that is its own distribution may say, which spares parsing all its metadata.
    package = sys.modules.get(integration.distribution or "")
    if isinstance(version := getattr(package, "__dict__", {}).get("__version__"), str):
        return version
    try:
        return metadata.version(integration.distribution) if integration.distribution else None
    except metadata.PackageNotFoundError:
        return None


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _plain(name: object) -> str:
    return re.sub(r"[-_. ]", "", str(name).lower())


@cache
def _known() -> tuple[Integration, ...]:
    # `entry_points()` would parse those of every package. The first on the path wins.
    third_party = {
        entry.name: Integration(entry.name, entry.name, None, None, entry.value)
        for package in reversed(list(metadata.distributions()))
        if ENTRY_POINT_GROUP in (package.read_text("entry_points.txt") or "")
        for entry in package.entry_points.select(group=ENTRY_POINT_GROUP)
    }
    return (*(own for own in INTEGRATIONS if own.name not in third_party), *third_party.values())
