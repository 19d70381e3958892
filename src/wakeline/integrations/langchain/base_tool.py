"""LangChain's tools, whoever calls them."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from operator import setitem
from types import ModuleType
from typing import Any

from wakeline.calls import exceptions, wrappers
from wakeline.calls.call import NO_RESULT
from wakeline.gates import corrections
from wakeline.integrations import framework_calls
from wakeline.integrations.framework_calls import Step, guarded
from wakeline.integrations.patching import Patches
from wakeline.schema.errors import ApprovalDenied, RunStopped

# The stops that tools have raised here, for a caller whose error handling may hide them.
raised_stops: ContextVar[list[RunStopped] | None] = ContextVar("wakeline.stops", default=None)


class ToolRun:
    """The call's result is the tool's own, without the message around it, which names one call."""

    def __init__(self, base: ModuleType, tool: Any, given: Any, call_id: str | None) -> None:
        self._base, self._tool, self._given = base, tool, given
        self._message: Any = None
        self._call = framework_calls.tool_call(
            tool.name,
            self._visible(given),
            call_id=call_id,
            parse=partial(self._parse, call_id),
            tool=tool,
        )
        if isinstance(given, dict):
            self._call.keywords = given

    def allow_corrections(self, replace_input: Callable[[Any], object]) -> None:
        def schema() -> Any:
            declared = self._tool.tool_call_schema
            return declared if isinstance(declared, dict) else declared.model_json_schema()

        def correct(changes: dict[str, Any]) -> None:
            given, first = self._given, next(iter(changes.values()))
            replace_input(given | changes if isinstance(given, dict) else first)

        self._call.parameters = corrections.Parameters(schema, correct)

    def _visible(self, given: Any) -> Mapping[str, Any]:
        if not isinstance(given, dict):
            return {next(iter(self._tool.args), "input"): given}
        return self._tool._filter_injected_args(given)  # type: ignore[no-any-return]

    def _parse(self, call_id: str | None) -> Mapping[str, Any]:
        given = self._given
        if not isinstance(given, dict):
            given = dict(self._visible(given))
        # Older versions leave the defaults to the function.
        defaults = {name: of["default"] for name, of in self._tool.args.items() if "default" in of}
        return self._visible(defaults | self._tool._parse_input(dict(given), call_id))

    @property
    def _has_artifact(self) -> bool:
        return bool(self._call.call_id and self._tool.response_format == "content_and_artifact")

    def _result_in(self, output: Any) -> Any:
        if not (self._call.call_id and isinstance(output, self._base.ToolMessage)):
            return output
        self._message = output
        if output.status == "error":
            self._call.error_type = None if self._call.swallowed else "ToolException"
        return [output.content, output.artifact] if self._has_artifact else output.content

    def answer(self, output: Any) -> Any:
        answer = self._in_message(output)
        if self._call.changes and isinstance(answer, self._base.ToolMessage):
            content = corrections.with_note(answer.content, self._call.changes)
            return answer.model_copy(update={"content": content})
        return answer

    def _in_message(self, output: Any) -> Any:
        if self._message is not None:
            return self._message
        if not self._call.replayed or output is not self._call.result:
            return output
        content, artifact = output if self._has_artifact else (output, None)
        return self._base._format_output(
            content, artifact, self._call.call_id, self._call.name, "success"
        )

    def answer_to(self, error: Exception) -> Any:
        """A model that asked for the call is told of a denial. Anything else is raised."""
        if isinstance(error, ApprovalDenied) and self._call.call_id:
            return self._base._format_output(
                str(error), None, self._call.call_id, self._call.name, "error"
            )
        if (stop := exceptions.stop_behind(error)) and (stops := raised_stops.get()) is not None:
            stops.append(stop)
        return NO_RESULT

    def invoke(self, step: Step) -> Any:
        try:
            return self.answer(wrappers.called_as(self._call, lambda: self._result_in(step())))
        except Exception as error:
            if (answer := self.answer_to(error)) is NO_RESULT:
                raise
            return answer

    async def invoke_async(self, step: Step) -> Any:
        async def result() -> Any:
            return self._result_in(await step())

        try:
            return self.answer(await wrappers.awaited_as(self._call, result))
        except Exception as error:
            if (answer := self.answer_to(error)) is NO_RESULT:
                raise
            return answer


def patch(patches: Patches, base: ModuleType) -> None:
    def prepare(run: Any, step: Step, tool: Any, args: Any, kwargs: Any) -> Step:
        given = args[0] if args else kwargs.get("tool_input")
        tool_run = ToolRun(base, tool, given, kwargs.get("tool_call_id"))
        tool_run.allow_corrections(
            partial(setitem, *((args, 0) if args else (kwargs, "tool_input")))
        )
        return partial(run, tool_run, step)

    for name, run in (("run", ToolRun.invoke), ("arun", ToolRun.invoke_async)):
        wrapper = guarded(partial(prepare, run), runs_a_tool=True)
        patches.wrap(base, f"BaseTool.{name}", wrapper, gate=True)
