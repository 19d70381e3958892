"""The call of a tool for frameworks whose tools are wrapped where the framework runs them."""

from collections.abc import Callable, Mapping
from typing import Any

from opentelemetry.trace import Span

from wakeline._runtime.interrupts import suppress
from wakeline.calls import policies, resumption
from wakeline.calls.call import NO_RESULT
from wakeline.calls.tool_call import ToolCall


class FrameworkTool(ToolCall):
    """Its run knows of it from its gates to its end.

    `parse` gives the arguments as the tool will get them, typed and with their defaults. It
    repeats the framework's validation, so it is used only where a gate reads them.
    """

    owner: resumption.ResumableRun | None = None

    def __init__(
        self,
        name: str,
        arguments: Mapping[str, Any],
        *,
        call_id: str | None,
        parse: Callable[[], Mapping[str, Any]] | None = None,
        aliases: tuple[str, ...] = (),
        returns: Callable[[], Any] = lambda: Any,
        span: Span | None = None,
    ) -> None:
        if parse and (policy := policies.by_name.get(name)) and policy.gated:
            with suppress(Exception):  # the gate then judges what the model wrote
                arguments = parse()
        super().__init__(
            name,
            arguments,
            returns=returns,
            aliases=aliases,
            call_id=call_id,
            framework=True,
            span=span,
        )

    def _prepare(self) -> policies.ToolPolicy:
        self.place()
        self.owner = resumption.around(self.parent)
        if self.owner:
            self.owner.tools_at_work.add(self)
        return super()._prepare()

    def swallowed(self, error: BaseException) -> None:
        """The framework is about to turn this error into a message for the model."""
        self._inner_error = self._inner_error or error

    def _refused(self, error: BaseException) -> None:
        super()._refused(error)
        self._release()

    def finish(self, error: BaseException | None = None, result: Any = NO_RESULT) -> None:
        try:
            # What stands in for a failed call's result must not be replayed as a success.
            failed = self._inner_error or self.error_type
            super().finish(error, NO_RESULT if failed else result)
        finally:
            self._release()

    def _release(self) -> None:
        if self.owner:
            self.owner.tools_at_work.discard(self)
