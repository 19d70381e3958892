"""Change another library in a way that can be undone."""

import copy
import importlib
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import wrapt

from wakeline._runtime.faults import contained, warn_once
from wakeline._runtime.paths import isdir, isfile
from wakeline.calls.pickling import asked_by_cloudpickle

Wrapper = Callable[[Callable[..., Any], Any, tuple[Any, ...], dict[str, Any]], Any]
"""wrapt's signature: `wrapper(wrapped, instance, args, kwargs)`."""


class _Copyable:
    """Can be copied and pickled, as the function or method that it stands for can."""

    __wrapped__: Any
    _self_path: str

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        # cloudpickle would take it for a function that has no name, and copy its module's globals.
        return type(self) if asked_by_cloudpickle() else self.__wrapped__.__class__

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        holder = getattr(self.__wrapped__, "__self__", None)
        copied = holder if isinstance(holder, ModuleType) else copy.deepcopy(holder, memo)
        return self if copied is holder else getattr(copied, self._attribute())

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        holder = getattr(self.__wrapped__, "__self__", None)
        if holder is None or isinstance(holder, ModuleType):
            import pkgutil

            return pkgutil.resolve_name, (self._self_path,)
        return getattr, (holder, self._attribute())

    def _attribute(self) -> str:
        return re.split("[:.]", self._self_path)[-1]


class _Method(_Copyable, wrapt.BoundFunctionWrapper):  # type: ignore[type-arg]
    pass


class _Function(_Copyable, wrapt.FunctionWrapper):  # type: ignore[type-arg]
    __bound_function_wrapper__ = _Method


class Patches:
    """All that one integration has changed. Its `patch(patches)` function is given one.

    A `wrapper` is called as wrapt does: `wrapper(wrapped, instance, args, kwargs)`. Pass
    `gate=True` if a tool's gates stand in it: then a missing function is reported as a gap in the
    gates.
    """

    def __init__(self, integration: str, ungated: Callable[[str], object] = lambda _: None) -> None:
        self.integration = integration
        self.missed: list[str] = []
        self.awaited: list[str] = []  # the modules that are patched when they are imported
        self._ungated = ungated  # is given each missing function in which a gate was to stand
        self._homes: dict[object, str] = {}  # where each function was first patched
        self._undo: list[Callable[[], object]] = []
        # wrapt tests this for truth on each call. Emptying it silences the wrappers that cannot
        # be removed: those that somebody has copied, or has wrapped in a plain closure.
        self._live: Any = [True]

    @property
    def active(self) -> bool:
        """False once the patches are undone."""
        return bool(self._live)

    def wrap(self, target: object, name: str, wrapper: Wrapper, *, gate: bool = False) -> None:
        """Wrap the function at the dotted `name` in a module (or its name), class or object."""

        def wrapped(old: Any) -> _Function:
            function = _Function(old, wrapper, self._live)
            if isinstance(target, str | ModuleType):
                path = f"{getattr(target, '__name__', target)}:{name}"
                # A script that has imported it is not there for another process to look in.
                function._self_path = path if "." in name else self._homes.setdefault(old, path)
            else:
                owner = target if isinstance(target, type) else type(target)
                function._self_path = f"{owner.__module__}:{owner.__qualname__}.{name}"
            return function

        self.replace(target, name, wrapped, gate=gate)

    def wrap_later(self, module: str, name: str, wrapper: Wrapper, *, gate: bool = False) -> None:
        """The same for a module that its package imports on first use."""
        if _is_gone(module):
            self._miss(f"{module}.{name}", gate)
        else:
            self.when_imported(module, partial(self.wrap, name=name, wrapper=wrapper, gate=gate))

    def wrap_overrides(self, base: Any, name: str, wrapper: Wrapper, *, gate: bool = False) -> None:
        """Wrap a method of `base`, and of each subclass that overrides it, now or later."""
        before = vars(base).get("__init_subclass__")

        def wrap_own(kind: type) -> None:
            if self._live and name in vars(kind):
                self.wrap(kind, name, wrapper)

        def on_subclass(kind: Any, /, **options: Any) -> None:
            (before.__get__(None, kind) if before else super(base, kind).__init_subclass__)(
                **options
            )
            with contained(f"patching {kind.__qualname__}"):
                wrap_own(kind)

        def unhook() -> None:
            if vars(base).get("__init_subclass__") is hook:
                type.__delattr__(base, "__init_subclass__")
                if before:
                    base.__init_subclass__ = before

        family = [base]
        for kind in family:
            family += [each for each in type.__subclasses__(kind) if each not in family]
            wrap_own(kind)
        if not any(hasattr(kind, name) for kind in family):
            self._miss(f"{base.__qualname__}.{name}", gate)
        base.__init_subclass__ = hook = classmethod(on_subclass)
        self.on_undo(unhook)

    def replace(
        self, target: object, name: str, factory: Callable[..., Any], *, gate: bool = False
    ) -> None:
        """Put `factory(old)`, a wrapt proxy, in place of an attribute. A missing one is skipped."""
        try:
            owner = importlib.import_module(target) if isinstance(target, str) else target
            handle = wrapt.wrap_object(owner, name, factory)
        except (ImportError, AttributeError):
            self._miss(f"{getattr(target, '__name__', target)}.{name}", gate)
        else:
            self.on_undo(partial(_unwrap, owner, name, handle))

    def _miss(self, path: str, gate: bool) -> None:
        self.missed.append(path)
        message = "wakeline's %s integration cannot find %s, so calls to it are not traced"
        warn_once(path, message, self.integration, path)
        if gate:
            self._ungated(path)

    def when_imported(self, module: str, patch: Callable[[ModuleType], object]) -> None:
        """Call `patch(module)` once the program has imported it, which may be now."""

        def hook(imported: ModuleType) -> None:
            if self._live:
                with contained(f"patching {module}"):
                    wait_for_import(module)
                    patch(imported)

        self.awaited.append(module)
        wrapt.register_post_import_hook(hook, module)

    def on_undo(self, action: Callable[[], object]) -> None:
        """Call `action` when the patches are undone."""
        self._undo.append(action)

    def undo(self) -> None:
        """Take all the patches back. `shutdown()` calls this."""
        self._live.clear()
        while self._undo:
            with contained(f"removing the {self.integration} integration"):
                self._undo.pop()()


def wait_for_import(module: str) -> None:
    """A module is in `sys.modules` while another thread is still importing it."""
    __import__(module)


def _is_gone(module: str) -> bool:
    """Whether an imported package has no such module. `find_spec` would import those between."""
    package, *below = module.split(".")
    while below and f"{package}.{below[0]}" in sys.modules:
        package += f".{below.pop(0)}"
    source = Path(getattr(sys.modules.get(package), "__file__", None) or "")
    if not below or source.suffix != ".py" or not isfile(source):  # as in a frozen program
        return False
    place = source.parent.joinpath(*below)
    return not (isdir(place) or isfile(place.with_suffix(".py")))


def _unwrap(owner: Any, name: str, handle: Any) -> None:
    try:
        wrapt.unwrap_object(owner, name, handle, missing_ok=True)
    except wrapt.WrapperNotOutermostError:
        return  # it stays under the other library's wrapper, silenced
