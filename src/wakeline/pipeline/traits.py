"""What must be known of other libraries, whether or not they are patched or even installed.

It is all names, since none of them may be imported to find out. `integrations` supplies it.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from wakeline.schema.enums import ExecutionStatus


class Meaning(Enum):
    """Of an exception that is control flow, and no failure."""

    NORMAL = auto()
    PAUSE = auto()
    GUARDRAIL = auto()  # a guardrail has ended the run
    CANCELLATION = auto()

    @property
    def status(self) -> ExecutionStatus:
        return _STATUSES.get(self, ExecutionStatus.STOPPED)


_STATUSES = {
    Meaning.NORMAL: ExecutionStatus.COMPLETED,
    Meaning.CANCELLATION: ExecutionStatus.CANCELLED,
}


class Traits(NamedTuple):
    """One library's. Scopes, modules and attributes are prefixes, but for labels."""

    # By "package.Class". A span names only an error's own class, so list subclasses too.
    exceptions: Mapping[str, Meaning] = {}
    provider_aliases: Mapping[str, str] = {}  # its word for a provider, and the conventions'
    ai_scopes: tuple[str, ...] = ()  # instrumentation scopes whose every span is about AI
    ai_attributes: tuple[str, ...] = ()  # attributes and events that show a span to be about AI
    content_attributes: tuple[str, ...] = ()  # content, on whatever span
    tool_modules: tuple[str, ...] = ()  # of tool objects
    # Where a tool object keeps its functions, by "package.Class". The first choice that fits is
    # taken. Each is dotted paths with spaces between them, and a step may be a closure's variable.
    # "(json)" marks a function whose last argument is the model's arguments, as JSON.
    tool_functions: Mapping[str, tuple[str, ...]] = {}
    registering_packages: tuple[str, ...] = ()  # their decorators return the function they got
    # What it passes a tool for its own use: patterns of annotations, and parameters' names
    injected_types: tuple[str, ...] = ()
    injected_names: tuple[str, ...] = ()
    supplied_types: tuple[str, ...] = ()  # those of them that carry a value of the program's
    label_attributes: tuple[str, ...] = ()  # never content


class _Known:
    """All the traits that were added, joined."""

    def __init__(self) -> None:
        self.all = Traits()
        self.by_class_name: dict[str, Meaning] = {}

    def add(self, traits: Traits) -> None:
        self.all = Traits._make(
            {**ours, **theirs} if isinstance(ours, Mapping) else (*ours, *theirs)  # type: ignore[dict-item]
            for ours, theirs in zip(self.all, traits, strict=True)
        )
        for name, meaning in traits.exceptions.items():
            self.by_class_name[name.rpartition(".")[2]] = meaning

    def meaning_of(self, qualified_name: str) -> Meaning | None:
        """Of "package.module.Class", or of a bare "Class", which may be any package's."""
        module, _, name = qualified_name.rpartition(".")
        if not module:
            return self.by_class_name.get(name)
        return self.all.exceptions.get(f"{module.partition('.')[0]}.{name}")


known = _Known()
known.add(
    Traits(
        exceptions={
            "builtins.GeneratorExit": Meaning.NORMAL,
            "builtins.KeyboardInterrupt": Meaning.CANCELLATION,
            "asyncio.CancelledError": Meaning.CANCELLATION,
            "concurrent.CancelledError": Meaning.CANCELLATION,
            "trio.Cancelled": Meaning.CANCELLATION,
            "wakeline.ApprovalRequired": Meaning.PAUSE,
            "wakeline.RunPaused": Meaning.PAUSE,
        },
        # The conventions that wakeline reads
        ai_scopes=("openinference.",),
        ai_attributes=("gen_ai.", "llm.", "openinference."),
    )
)
