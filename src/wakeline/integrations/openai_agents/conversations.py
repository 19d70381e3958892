"""A session, or a conversation that the server keeps, goes on after a stop as if there was none.

The server refuses all input while a tool call has no output. So what a stop leaves open there is
stored, until the server has taken the next request.
"""

import json
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any

from wakeline._runtime.faults import warn_once
from wakeline.calls.resumption import Resumption, has_results
from wakeline.calls.run_call import RunCall
from wakeline.content import digests
from wakeline.events import loops
from wakeline.integrations import stops
from wakeline.integrations.models.fields import fields
from wakeline.integrations.openai_agents.local_tools import refusal
from wakeline.pipeline import scope
from wakeline.schema.errors import StoreError
from wakeline.store import Store, bookmarks

Items = list[dict[str, Any]]

_LOCAL_CALLS = (
    *("function_call", "custom_tool_call"),
    *("shell_call", "local_shell_call", "apply_patch_call"),
)


def _as_items(given: Any) -> Items:
    return sys.modules["agents"].ItemHelpers.input_to_new_input_list(given)  # type: ignore[no-any-return]


async def repeats(given: Any, session: Any) -> bool:
    """A session has the stopped attempt's prompt, and the turns that it finished."""
    if not stops.may_be_continuing():
        return False
    items, history = _as_items(given), await session.get_items()
    asked = [at for at, item in enumerate(history) if item.get("role") == "user"]
    if not (items and asked) or history[-1].get("role") == "assistant":
        return False
    if history[: asked[-1] + 1][-len(items) :] != items:
        return False
    if (call := scope.current()) and call.run:
        has_results(call.run, _answered(history))
    return True


def _answered(items: Items) -> list[str]:
    outputs = (fields(item) for item in items if fields(item).get("type", "").endswith("_output"))
    return [output["call_id"] for output in outputs if output.get("call_id")]


class ServerConversation:
    """Follows what the server has yet to be told: `_unsent` items, or outputs for `_reply`."""

    def __init__(self, conversation_id: str, call: RunCall, turn: Resumption) -> None:
        self._id, self._call, self._turn = conversation_id, call, turn
        self._prompt: Items = []
        self._unsent: Items = []
        self._answered: set[str] = set()  # the ids of the calls of the turns that have ended
        self._reply: Any = None
        self._agent = call.name
        self._is_stored = False
        self.first_input: Items | None = None  # to send in place of the prompt alone
        self.replay: Any = None  # the stopped attempt's reply, to use in place of a request
        call.at_end(self._keep_if_stopped)

    async def _left_by_a_stop(self, given: Any) -> tuple[dict[str, Any] | None, bool]:
        """What is stored, and whether this is that run again with the same prompt."""
        store = self._call.run.store
        left = await loops.in_thread(partial(self._load, store)) if store else None
        if not (store and left):
            return None, False
        is_repeat = left["prompt"] == self._digest(store, _as_items(given))
        return left, is_repeat and left["run_id"] == self._call.run.root.id

    async def goes_on_with(self, agent: str, given: Any) -> bool:
        _, goes_on = await self._left_by_a_stop(given)
        if goes_on:
            self._agent = agent
        return goes_on

    async def open(self, given: Any) -> None:
        self._prompt = _as_items(given)
        left, goes_on = await self._left_by_a_stop(given)
        if not left:
            return
        self._is_stored = True
        finished = left["finished"]
        if goes_on:
            self._answered.update(left.get("answered", ()))
            has_results(self._call.run, self._answered)
        if goes_on and left["reply"] and left["agent"] == self._agent:
            self.replay = left["reply"]
            self._turn.finished_calls.update(finished)
            # An approved call's result is given again by its gate.
            self._turn.kept_results = {
                id_: result for id_, (result, was_approved) in finished.items() if not was_approved
            }
            return
        owed = [item for item in left["unsent"] if item.get("type", "").endswith("_output")]
        owed += filter(
            None,
            map(partial(_output_for, finished), left["reply"]["output"] if left["reply"] else ()),
        )
        # A turn that was stopped before its first request owes nothing, and has yet to be asked.
        has_prompt = owed and not any(item.get("role") == "user" for item in left["unsent"])
        answered = {item.get("call_id") for item in self._prompt}
        owed = [item for item in owed if item.get("call_id") not in answered]
        self.first_input = owed if goes_on and has_prompt else [*owed, *self._prompt]

    def sending(self, items: Items) -> None:
        self._unsent, self._reply = items, None
        self._answered.update(_answered(items))

    def received(self, reply: Any, agent: str) -> None:
        self._unsent, self._reply, self._agent = [], reply, agent
        if self.replay is None:
            self._turn.finished_calls.clear()
        if self.replay is None and self._is_stored:
            self._is_stored = False
            self._store(None)
        self.replay = None

    async def replayed_reply(self) -> Any:
        sdk, reply = sys.modules["agents"], self._replayed()
        return sdk.ModelResponse(output=reply.output, usage=sdk.Usage(), response_id=reply.id)

    async def replayed_stream(self) -> AsyncIterator[Any]:
        yield sys.modules["openai.types.responses"].ResponseCompletedEvent(
            type="response.completed", response=self._replayed(), sequence_number=0
        )

    def _replayed(self) -> Any:
        return sys.modules["openai.types.responses"].Response.construct(**self.replay)

    def _keep_if_stopped(self, error: BaseException | None, _: Any) -> None:
        run, reply = self._call.run, self._reply
        if not (run.stops or stops.is_final(error)) or not (reply or self._unsent):
            return
        if run.store is None:
            message = "With no store, a stop can leave a tool call open in a server's conversation."
            warn_once("open conversation", message)
            return
        saved = reply and {"id": reply.response_id, "output": reply.to_input_items()}
        kinds = {item.get("call_id"): item.get("type") for item in saved["output"]} if saved else {}
        finished = {
            id_: (_as_json(result) if kinds[id_] == "function_call" else result, was_approved)
            for id_, (result, was_approved) in self._turn.finished_calls.items()
            if id_ in kinds
        }
        left = {"unsent": self._unsent, "reply": saved, "finished": finished}
        left["answered"] = sorted(self._answered)
        self._store({"run_id": run.root.id, "agent": self._agent, **left})

    def _store(self, left: dict[str, Any] | None) -> None:
        run = self._call.run.root
        if (store := self._call.run.store) is None:
            return

        def write(tx: Any) -> None:
            state = left and json.dumps({**left, "prompt": self._digest(store, self._prompt)})
            bookmarks.put_state(tx, self._digest(store, self._id), run.id, state or None)

        store.later(write)

    def _load(self, store: Store) -> dict[str, Any] | None:
        with suppress(StoreError):
            digest = self._digest(store, self._id)
            with store.reading() as tx:
                state = bookmarks.state(tx, digest)
            return json.loads(state) if state else None
        return None

    @staticmethod
    def _digest(store: Store, value: object) -> str:
        return digests.digest(["server conversation", value], store.lasting_key())


def _as_json(result: Any) -> Any:
    """What the model reads of a function's result, in a form that the SDK takes as one."""
    from pydantic_core import to_jsonable_python

    told = sys.modules["agents"].ItemHelpers._convert_tool_output(result)
    return told if isinstance(told, str) else to_jsonable_python(result, exclude_none=True)


def _output_for(finished: dict[str, Any], item: Any) -> dict[str, Any] | None:
    kind = fields(item).get("type")
    if kept := finished.get(fields(item).get("call_id") or ""):
        if kind != "function_call":
            return {**kept[0], "call_id": item["call_id"]}
        output = sys.modules["agents"].ItemHelpers._convert_tool_output(kept[0])
        return {"type": "function_call_output", "call_id": item["call_id"], "output": output}
    if kind not in _LOCAL_CALLS or not (reply := refusal(kind, stops.NOT_RUN)):
        return None
    return {**reply, "call_id": item["call_id"]}
