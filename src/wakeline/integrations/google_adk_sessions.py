"""An ADK session goes on after a stop as if there was none.

Given the same prompt, the invocation starts again at the agent that first had it. An agent that had
finished repeats only how it ended, and one that was stopped makes the calls that it had left open.
"""

import sys
from collections import defaultdict
from contextlib import aclosing
from typing import Any

from wakeline._runtime.faults import contained
from wakeline.calls import exceptions
from wakeline.calls.resumption import Resumption, has_results
from wakeline.calls.run_call import INTERRUPTED, RunCall, resumable_around
from wakeline.integrations import stops
from wakeline.integrations.framework_calls import Events, Step
from wakeline.pipeline import scope
from wakeline.schema.errors import RunStopped

_FLOWS = "google.adk.flows.llm_flows.core"
_REPEATED = "wakeline_repeated"  # in the metadata of an event that the caller has had already
_STOPS = {kind.__name__ for kind in RunStopped.__subclasses__()}


class Turn(Resumption):
    """What a session has had since the user's prompt."""

    context: Any = None  # ADK's, of the invocation

    def __init__(self, bookmark: object, *, resuming: bool) -> None:
        super().__init__(bookmark, resuming=resuming)
        self.earlier: list[Any] = []  # the events of the stopped attempts
        self.endings: dict[str, list[Any]] = defaultdict(list)  # by agent, those yet to repeat
        self.replayed: set[str] = set()  # the agents that have been given their open calls

    def go_on_from(self, events: list[Any]) -> None:
        self.earlier = events
        for event in filter(_ends_an_agent, events):
            self.endings[event.author].append(event)


def _current() -> Turn | None:
    call = resumable_around(scope.current())
    return call.resumption if call and isinstance(call.resumption, Turn) else None


def _active(session: Any) -> list[Any]:
    """Without those that have been rewound."""
    return list(sys.modules["google.adk.runners"].get_active_events(session.events))


def _event(context: Any, **fields: Any) -> Any:
    kind = sys.modules["google.adk.events.event"].Event
    return kind(invocation_id=context.invocation_id, branch=context.branch, **fields)


def _waits(event: Any) -> bool:
    asks = event.actions.requested_tool_confirmations or event.actions.requested_auth_configs
    return bool(asks or event.long_running_tool_ids)


def _ends_in_a_stop(events: list[Any]) -> bool:
    return bool(events) and events[-1].error_code in _STOPS


def _ends_an_agent(event: Any) -> bool:
    if not event.content or event.error_code or _waits(event):
        return False
    if event.get_function_responses():
        return bool(event.actions.transfer_to_agent or event.is_final_response())
    # A callback's message passes for a final response too.
    return bool(event.is_final_response() and (event.finish_reason or event.usage_metadata))


def _looks_finished(events: list[Any]) -> bool:
    said = [event for event in events if event.content]
    return bool(said and said[-1].is_final_response() and not _ends_in_a_stop(events))


def _stopped_prompt(events: list[Any], prompt: Any) -> int | None:
    """Where `prompt` is, if it is the latest one and a stop has left it unanswered."""
    if not (prompt and stops.may_be_continuing()):
        return None
    for at in reversed(range(len(events))):
        if events[at].author == "user" and (content := events[at].content):
            is_open = content.parts == prompt.parts and not _looks_finished(events[at + 1 :])
            return at if is_open else None
    return None


def before_the_stop(session: Any, prompt: Any) -> Any:
    """The session as it was when the stopped attempt's first agent was chosen."""
    events = _active(session)
    at = _stopped_prompt(events, prompt)
    if at is None or any(part.function_response for part in prompt.parts):
        return session
    return session.model_copy(update={"events": events[:at]})


async def append_prompt(wrapped: Any, _: object, args: Any, kwargs: Any) -> Any:
    """The session has a stopped attempt's prompt already."""
    found = None
    with contained("reading a stopped session"):
        if turn := _current():
            turn.context = args[0]
        events = _active(kwargs.get("session") or args[0].session)
        if (at := _stopped_prompt(events, kwargs.get("content"))) is not None:
            found = events[at]
            if turn:
                turn.go_on_from(events[at + 1 :])
    if found is None:
        return await wrapped(*args, **kwargs)
    if kwargs.get("state_delta"):
        return await wrapped(*args, **{**kwargs, "content": None})
    return found


async def as_one_turn(call: RunCall, turn: Turn, events: Events) -> Events:
    try:
        async with aclosing(events):
            async for event in events:
                if _REPEATED not in (event.custom_metadata or ()):
                    yield event
    except Exception as error:
        if (stop := exceptions.stop_behind(error)) and (context := turn.context):
            with contained("marking a stopped session"):
                # ADK records what a node raised, but not what a sequence or a loop did.
                if not _ends_in_a_stop(context.session.events):
                    mark = _event(context, author=call.name, error_code=type(stop).__name__)
                    await context.session_service.append_event(session=context.session, event=mark)
        raise


def _modes(agent: Any) -> set[str | None]:
    return {getattr(agent, "mode", None), *_modes(agent.parent_agent)} if agent else set()


def _going_on(agent: Any) -> Turn | None:
    """The turn, if it was stopped and `agent` remembers it. A single-turn agent starts afresh."""
    turn = _current()
    return turn if turn and turn.earlier and "single_turn" not in _modes(agent) else None


def run_agent(step: Step, agent: Any, args: Any, kwargs: Any) -> Step:
    if not ((turn := _going_on(agent)) and (call := scope.current()) and call.run):
        return step
    own = [event for event in turn.earlier if event.author == agent.name and not _waits(event)]
    has_results(call.run, (each.id for event in own for each in event.get_function_responses()))
    # A task's caller and a workflow need the agent's output, so they have it run again.
    gives_output = "task" in _modes(agent) or turn.context.agent is None
    if gives_output or not turn.endings[agent.name]:
        return step
    ending = turn.endings[agent.name].pop(0)
    return lambda: _repeat(ending, args[0] if args else kwargs["ctx"])


async def _repeat(ending: Any, context: Any) -> Events:
    event = _event(context, author=ending.author, custom_metadata={_REPEATED: True})
    event.actions.escalate = ending.actions.escalate
    event.actions.transfer_to_agent = target = ending.actions.transfer_to_agent
    yield event
    if target:  # where ADK's scheduler makes the transfer, it has closed this generator by now
        find = sys.modules[f"{_FLOWS}._function_call_postprocessor"].get_agent_to_run
        async with aclosing(find(context, target).run_async(context)) as events:
            async for event in events:
                yield event


def decide_step(step: Step, _: object, args: Any, kwargs: Any) -> Step:
    """Make the open calls, since a model that is asked again might not ask for the approved one."""
    context, tools = args
    name = context.agent.name
    if not (turn := _going_on(context.agent)) or name in turn.replayed:
        return step
    if not _ends_in_a_stop(turn.earlier):  # a call that failed by itself would only fail again
        return step
    turn.replayed.add(name)
    own = [event for event in turn.earlier if event.author == name and event.get_function_calls()]
    if not own or own[-1].isolation_scope != context.isolation_scope:
        return step
    resume = sys.modules[f"{_FLOWS}._resume"]
    events = _active(context.session)
    later = events[[event.id for event in events].index(own[-1].id) + 1 :]
    if any(event.author == name and _ends_an_agent(event) for event in later):
        return step
    left = resume._unexecuted_calls_event(own[-1], later, include_interrupted_calls=True)
    if not left or any(call.name not in tools for call in left.get_function_calls()):
        return step
    if left.long_running_tool_ids:
        _await_a_job(turn)
    return lambda: resume.ResumeDecision(resume.ResumeAction.REPLAY_CALLS, left)


def _await_a_job(turn: Turn) -> None:
    """The event that says so went by in the stopped attempt."""
    call = scope.current()
    for each in call.outwards() if call else ():
        if isinstance(each, RunCall):
            each.ending = INTERRUPTED
            if each.resumption is turn:
                return
