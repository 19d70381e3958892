"""LangChain's retries, fallbacks and error handlers, for which a stop is no failure."""

import sys
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import wrapt

from wakeline.calls import exceptions
from wakeline.integrations import stops
from wakeline.integrations.patching import Patches

_MIDDLEWARE = "langchain.agents.middleware"
_HANDLED = "exceptions_to_handle"


def patch(patches: Patches) -> None:
    def patch_retry(module: ModuleType) -> None:
        for name in ("_sync_retrying", "_async_retrying"):
            patches.wrap(module, f"RunnableRetry.{name}", _retrying)
        patches.wrap(module, "RunnableRetry._batch", _retry_batch)
        patches.wrap(module, "RunnableRetry._abatch", _retry_batch_async)

    def patch_fallbacks(module: ModuleType) -> None:
        setattr(module.RunnableWithFallbacks, _HANDLED, _AllButStops())
        patches.on_undo(partial(delattr, module.RunnableWithFallbacks, _HANDLED))
        for name in ("batch", "abatch"):
            patches.wrap(module, f"RunnableWithFallbacks.{name}", _batch)

    def patch_tool_errors(module: ModuleType) -> None:
        for name in ("wrap_tool_call", "awrap_tool_call"):
            patches.wrap(module, f"ToolErrorMiddleware.{name}", _past_on_error)

    def patch_question(name: str, module: ModuleType) -> None:
        if hasattr(module, name):  # older releases ask nothing
            patches.wrap(module, name, _raise_if_final)

    patches.when_imported("langchain_core.runnables.retry", patch_retry)
    patches.when_imported("langchain_core.runnables.fallbacks", patch_fallbacks)
    patches.when_imported(f"{_MIDDLEWARE}.tool_error", patch_tool_errors)
    for module, name in (
        ("model_retry", "should_retry_exception"),
        ("tool_retry", "should_retry_exception"),
        ("model_fallback", "should_fallback_on"),
    ):
        patches.when_imported(f"{_MIDDLEWARE}.{module}", partial(patch_question, name))


def _raise_if_final(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Told not to retry, some releases would make an answer of the stop."""
    return stops.never_handled(
        lambda *_, **__: stops.never_retried(wrapped, None, args, kwargs), None, args, kwargs
    )


def _retrying(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    retrying = wrapped(*args, **kwargs)
    usual = retrying.retry
    retrying.retry = lambda state: not stops.is_final(state.outcome.exception()) and usual(state)
    return retrying


class _Refusal(NamedTuple):
    """Passes for a result, since one failure has every input without a result tried again."""

    error: BaseException


class _HidingRefusals(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def batch(self, *args: Any, **kwargs: Any) -> list[Any]:
        return _hidden(self.__wrapped__.batch(*args, **kwargs))

    async def abatch(self, *args: Any, **kwargs: Any) -> list[Any]:
        return _hidden(await self.__wrapped__.abatch(*args, **kwargs))


def _hidden(outputs: list[Any]) -> list[Any]:
    return [_Refusal(each) if stops.is_final(each) else each for each in outputs]


def _revealed(outputs: list[Any]) -> list[Any]:
    return [each.error if type(each) is _Refusal else each for each in outputs]


def _hiding_refusals(retry: Any) -> Any:
    return retry.model_copy(update={"bound": _HidingRefusals(retry.bound)})


def _retry_batch(wrapped: Any, retry: Any, args: Any, kwargs: Any) -> list[Any]:
    return _revealed(wrapped.__func__(_hiding_refusals(retry), *args, **kwargs))


async def _retry_batch_async(wrapped: Any, retry: Any, args: Any, kwargs: Any) -> list[Any]:
    return _revealed(await wrapped.__func__(_hiding_refusals(retry), *args, **kwargs))


class _AllButStops:
    """The field is read by the `except` clauses themselves, so the error is already known."""

    def __get__(self, runnable: Any, _: type | None = None) -> Any:
        if runnable is None:
            raise AttributeError(_HANDLED)  # as for any field of a pydantic model
        error, handled = sys.exception(), vars(runnable)[_HANDLED]
        is_stop = error and exceptions.stop_behind(error) and type(handled) is not _Failures
        return () if is_stop else handled

    def __set__(self, runnable: Any, value: Any) -> None:
        vars(runnable)[_HANDLED] = value


class _Failures:
    """In a batch the errors come back as values, and are tested with `isinstance`."""

    def __init__(self, kinds: Any) -> None:
        self._kinds = kinds

    def __instancecheck__(self, output: Any) -> bool:
        return isinstance(output, self._kinds) and exceptions.stop_behind(output) is None


def _batch(wrapped: Any, runnable: Any, args: Any, kwargs: Any) -> Any:
    careful = runnable.model_copy(update={_HANDLED: _Failures(vars(runnable)[_HANDLED])})
    return wrapped.__func__(careful, *args, **kwargs)


def _past_on_error(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    given = dict(zip(("request", "handler"), args, strict=False), **kwargs)
    handler = partial(stops.within, stops.escaping, given["handler"])
    return stops.within(stops.landing, wrapped, given["request"], handler)
