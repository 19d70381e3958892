"""Change another library in a way that can be undone."""

import importlib
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import wrapt

from wakeline.diagnostics.faults import contained, warn_once

Wrapper = Callable[[Callable[..., Any], Any, tuple[Any, ...], dict[str, Any]], Any]
"""wrapt's signature: `wrapper(wrapped, instance, args, kwargs)`."""


class Patches:
    """All that one integration has changed. Its `patch(patches)` function is given one."""

    def __init__(self, integration: str) -> None:
        self.integration = integration
        self.missed: list[str] = []
        self._undo: list[Callable[[], object]] = []
        # wrapt tests this for truth on each call. Emptying it silences the wrappers that cannot
        # be removed: those that somebody has copied, or has wrapped in a plain closure.
        self._live: Any = [True]

    @property
    def active(self) -> bool:
        return bool(self._live)

    def wrap(self, target: object, name: str, wrapper: Wrapper) -> None:
        """Wrap the function at the dotted `name` in a module (or its name), class or object."""
        self.replace(target, name, lambda old: wrapt.FunctionWrapper(old, wrapper, self._live))

    def replace(self, target: object, name: str, factory: Callable[..., Any]) -> None:
        """Put `factory(old)`, a wrapt proxy, in place of an attribute. A missing one is skipped."""
        try:
            owner = importlib.import_module(target) if isinstance(target, str) else target
            handle = wrapt.wrap_object(owner, name, factory)
        except (ImportError, AttributeError):
            path = f"{getattr(target, '__name__', target)}.{name}"
            self.missed.append(path)
            message = "wakeline's %s integration cannot find %s, so calls to it are not traced"
            warn_once(path, message, self.integration, path)
        else:
            self.on_undo(partial(_unwrap, owner, name, handle))

    def when_imported(self, module: str, patch: Callable[[ModuleType], object]) -> None:
        """Call `patch(module)` once the program has imported it, which may be now."""

        def hook(imported: ModuleType) -> None:
            if self._live:
                with contained(f"patching {module}"):
                    patch(imported)

        wrapt.register_post_import_hook(hook, module)

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undo.append(action)

    def undo(self) -> None:
        self._live.clear()
        while self._undo:
            with contained(f"removing the {self.integration} integration"):
                self._undo.pop()()


def _unwrap(owner: Any, name: str, handle: Any) -> None:
    try:
        wrapt.unwrap_object(owner, name, handle, missing_ok=True)
    except wrapt.WrapperNotOutermostError:
        return  # it stays under the other library's wrapper, silenced
