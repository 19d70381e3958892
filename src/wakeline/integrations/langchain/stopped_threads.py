"""A thread of messages that is given input after a stop, which may have left tool calls open."""

import importlib
from typing import Any

from wakeline._runtime.faults import contained
from wakeline.calls.run_call import resumable_around
from wakeline.integrations import stops
from wakeline.pipeline import scope
from wakeline.schema.errors import RunStopped


def take_input(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    """Wraps the step at which LangGraph has loaded the checkpoint, and applies the input."""
    with contained("reading a stopped thread"):
        given = loop.input
        has_messages = isinstance(given, dict) and given.get("messages")
        if has_messages and "messages" in loop.channels and _was_stopped(loop):
            loop.input = _mended(given, loop.channels["messages"].get())
            graph = resumable_around(scope.current())
            if loop.input is None and graph and graph.resumption:
                graph.resumption.restore(graph.run)
    return wrapped(*args, **kwargs)


def _was_stopped(loop: Any) -> bool:
    """A checkpoint keeps a node's error as its `repr`."""
    names = tuple(f"{kind.__name__}(" for kind in RunStopped.__subclasses__())
    writes = loop.checkpoint_pending_writes
    return any(channel == "__error__" and str(v).startswith(names) for _, channel, v in writes)


def _mended(given: dict[str, Any], history: list[Any]) -> dict[str, Any] | None:
    kinds = importlib.import_module("langchain_core.messages")
    if not history or not all(isinstance(each, kinds.BaseMessage) for each in history):
        return given
    new = given["messages"]
    new = kinds.convert_to_messages(new if isinstance(new, list) else [new])
    prompts = [each.content for each in history if each.type == "human"]
    if stops.may_be_continuing() and new[-1].type == "human" and prompts[-1:] == [new[-1].content]:
        return None  # which resumes the thread
    answered = {each.tool_call_id for each in (*history, *new) if each.type == "tool"}
    closing = [
        kinds.ToolMessage(stops.NOT_RUN, tool_call_id=call["id"], name=call["name"], status="error")
        for each in history
        for call in getattr(each, "tool_calls", ())
        if call["id"] not in answered
    ]
    return {**given, "messages": [*closing, *new]} if closing else given
