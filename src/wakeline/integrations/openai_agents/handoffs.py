"""A run of the SDK's runner, which may pass through several agents."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from wakeline._runtime.faults import contained
from wakeline._runtime.settings import settings
from wakeline.calls.call import NO_RESULT, Call, Outcome, handoff_call
from wakeline.calls.resumption import Resumption
from wakeline.calls.run_call import INTERRUPTED, RunCall
from wakeline.integrations.models.fields import fields, word
from wakeline.integrations.openai_agents.conversations import ServerConversation, repeats
from wakeline.pipeline import scope
from wakeline.pipeline.records import MAX_NAME_LENGTH
from wakeline.schema.enums import Kind


class AgentChain:
    """`call` is the first agent's run. Each agent after a handoff is a child of the one before."""

    def __init__(self, agent: Any, given: Any, options: Any) -> None:
        state = given if hasattr(given, "get_interruptions") else None
        first = getattr(state, "_starting_agent", None) or agent
        self._resumption = Resumption(
            state and _bookmark(getattr(state._current_step, "interruptions", ())),
            resuming=state is not None,
        )
        self.call = RunCall(
            Kind.AGENT,
            str(first.name),
            arguments={"input": given} if settings.content_on_spans and not state else None,
            framework=True,
            resumption=self._resumption,
        )
        self.call.at_end(self._end_all)
        kept_as = None if state else word(options.get("conversation_id"))
        self.on_server = (
            ServerConversation(kept_as, self.call, self._resumption) if kept_as else None
        )
        self._handed_on: list[Call] = []
        self._has_had_a_turn = False
        self._first, self._session = first, options.get("session")
        self._given = None if state else given
        self.is_repeat: bool | None = None  # of the session's last prompt, once that is read
        self._passed_on: list[str] = []  # the handoffs that an earlier attempt made
        conversation = (
            word(fields(options.get("run_config")).get("group_id"))
            or word(options.get("conversation_id"))
            or word(getattr(options.get("session"), "session_id", None))
        )
        self.call.label(
            conversation_id=conversation and conversation[:MAX_NAME_LENGTH], user_id=None
        )

    @property
    def _latest(self) -> Call:
        return self._handed_on[-1] if self._handed_on else self.call

    @property
    def agent(self) -> str:
        return self._latest.name

    async def agent_to_go_on(self) -> Any:
        """The agent that a stop met after a handoff, if the conversation has that handoff."""
        if self._given is None or self.call.run.root.attempt == 1:
            return None
        for path in self._unfinished_paths():
            if agent := _reached(self._first, path):
                if self.on_server:
                    goes_on = await self.on_server.goes_on_with(path[-1], self._given)
                elif self._session is not None:
                    self.is_repeat = await repeats(self._given, self._session)
                    goes_on = self.is_repeat or not self._given
                else:
                    goes_on = False
                self._passed_on = path if goes_on else []
                return agent if goes_on else None
        return None

    @contextmanager
    def turn_of(self, agent: str) -> Iterator[None]:
        """Make `agent`'s run current, after a handoff if the last turn was another's."""
        name = str(agent)[:MAX_NAME_LENGTH]
        is_resuming = self._resumption.resuming and not self._has_had_a_turn
        self._has_had_a_turn = True
        if is_resuming:
            for each in next((path for path in self._unfinished_paths() if path[-1] == name), ()):
                self._open_agent(each, Resumption(resuming=True))
        passed_on, self._passed_on = self._passed_on, []
        for each in *passed_on, name:
            if each != self._latest.name:
                self._open_next(handoff_call(each, parent=self._latest))
                self._open_agent(each, Resumption())
        before, latest = scope.snapshot(), self._latest
        if latest is not self.call:
            latest.enter()
        try:
            yield
        finally:
            # Not `leave`: a turn and its guardrails are inside one call at once, in several tasks.
            if scope.open_execution.get() is latest:
                scope.swap(before)

    def _open_agent(self, name: str, resumption: Resumption) -> None:
        resumption.finished_calls = self._resumption.finished_calls
        # Without `framework`, so that it joins no run of its name.
        self._open_next(RunCall(Kind.AGENT, name, resumption=resumption, parent=self._latest))

    def _open_next(self, call: Call) -> None:
        call.begin()
        self._handed_on.append(call)

    def _unfinished_paths(self) -> list[list[str]]:
        """The agents down to each one that was at work when the run stopped, the longest first."""
        with self.call.run.lock:
            rows = {row.id: row for row, _ in self.call.run.root.unfinished.values()}
        paths = []
        for row in rows.values():
            path = [row.agent]
            while row.parent_id in rows and row.parent_id != self.call.run.id:
                row = rows[row.parent_id]
                path.insert(0, row.agent)
            if row.parent_id == self.call.run.id:
                paths.append(path)
        return sorted(paths, key=len, reverse=True)

    def _end_all(self, error: BaseException | None, result: Any) -> Outcome:
        if result is not NO_RESULT:
            with contained("reading the result of a run"):
                if result.interruptions:
                    self._resumption.bookmark = _bookmark(result.interruptions)
                    self.call.ending = INTERRUPTED
                elif hasattr(result, "run_loop_task"):
                    error = self._unraised_ending_of(result)
                result = NO_RESULT if result.final_output is None else result.final_output
        while self._handed_on:
            call = self._handed_on.pop()
            if isinstance(call, RunCall):
                call.ending = self.call.ending
            call.finish(error, result)
        return error, result

    @staticmethod
    def _unraised_ending_of(streamed: Any) -> BaseException | None:
        """A stream's loop ends quietly on what only the reader of its events will raise."""
        if streamed._stored_exception is not None:
            return streamed._stored_exception  # type: ignore[no-any-return]
        if streamed.final_output is not None:
            return None
        sdk = sys.modules["agents"]
        for checked in streamed.input_guardrail_results:
            if checked.output.tripwire_triggered:
                return sdk.InputGuardrailTripwireTriggered(checked)  # type: ignore[no-any-return]
        if streamed.max_turns is not None and streamed.current_turn > streamed.max_turns:
            message = f"Max turns ({streamed.max_turns}) exceeded"
            return None if streamed._max_turns_handled else sdk.MaxTurnsExceeded(message)
        return None if streamed._cancel_mode == "none" else asyncio.CancelledError()


def _reached(agent: Any, path: list[str]) -> Any:
    """The agent at the end of these handoffs, or None if there are no such handoffs."""
    for name in path:
        offered = getattr(agent, "handoffs", ())
        targets = (to() if (to := getattr(each, "_agent_ref", None)) else each for each in offered)
        agent = next((each for each in targets if getattr(each, "name", None) == name), None)
    return agent


def _bookmark(interruptions: Any) -> object:
    """The calls that wait for approval are all that a saved state and its result both have."""
    waiting = (fields(item.raw_item) for item in interruptions)
    named = [f"{call.get('call_id') or call.get('id')} {call.get('arguments')}" for call in waiting]
    return sorted(named) or None
