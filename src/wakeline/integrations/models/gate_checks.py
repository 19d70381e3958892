"""What a model request gives away about gates: a result that passed none, a name that fits none."""

import re
from collections.abc import Iterable, Iterator
from functools import partial

from wakeline._runtime.faults import warn_once
from wakeline._runtime.state import runtime
from wakeline.calls import missed_gates, policies
from wakeline.calls.missed_gates import Sightings, Tally
from wakeline.calls.run_call import RunCall
from wakeline.integrations import unfollowed
from wakeline.integrations.models.messages import Message, Part, Prompt
from wakeline.pipeline.records import CallRecord

MAX_REMEMBERED = 10_000  # results, calls or names, for one run

# A framework answers by itself for a call that it does not make, as when the arguments are invalid.
_FRAMEWORKS_ANSWER = (
    r"(?i)error|invalid|validat|not a valid|unknown tool|not found|reject|denied|not approved"
    r"|cancel|skip|not executed|confirm|retry|try again|handoff|interrupt"
)


def read_request(call: CallRecord, prompt: Prompt | None) -> bool:
    """Returns whether it offers the model a tool that must ask."""
    unfollowed.check()
    if prompt is None:
        return False
    sightings = runtime.get(Sightings)
    tally = sightings.tally(call.run)
    in_framework = any(isinstance(each, RunCall) and each.framework for each in call.outwards())
    # The results in a run's first request may have passed their gates in an earlier one.
    is_first, tally.requests = not tally.requests, tally.requests + 1
    continues = in_framework or (call.run is not None and call.run.root.attempt > 1)
    for name, key, result in _latest_results(prompt.messages, tally):
        if not _must_ask(name) or key in tally.results:
            continue
        if len(tally.results) >= MAX_REMEMBERED:
            tally.results.clear()
        tally.results.add(key)
        # A call in a thread that has lost its context is counted outside the run.
        if holder := next((t for t in (tally, sightings.outside) if t.unanswered[name]), None):
            holder.unanswered[name] -= 1
        elif is_first and (continues or name in sightings.called):
            continue
        elif not (in_framework and re.search(_FRAMEWORKS_ANSWER, str(result)[:1000])):
            happened = "needs approval, but a model got its result though no gate saw the call"
            missed_gates.report(call.run, name, happened)
    offered = {tool["name"] for tool in prompt.tools or ()}
    if not offered <= tally.offered:
        _note_offer(call, offered, tally, in_framework)
    return any(map(_must_ask, offered))


def read_reply(call: CallRecord, parts: Iterable[Part]) -> None:
    asked = runtime.get(Sightings).tally(call.run).asked
    if len(asked) >= MAX_REMEMBERED:
        asked.clear()
    asked.update({part["id"]: part["name"] for part in parts if part["type"] == "tool_call"})


def _must_ask(name: str) -> bool:
    declared = policies.by_name.get(name), policies.from_file.get(name.casefold())
    return name in policies.must_ask or any(each and each.approval for each in declared)


def _latest_results(messages: list[Message], tally: Tally) -> Iterator[tuple[str, object, object]]:
    """The results that the model has yet to answer: each one's tool, a key, and the result."""
    calls: list[Part] = []
    results: list[Part] = []
    for message in reversed(messages):
        if message["role"] != "assistant" and calls:
            break
        found = [part for part in message["parts"] if part["type"] == "tool_call"]
        if message["role"] == "assistant" and not results:
            return
        calls[:0] = found
        results[:0] = [part for part in message["parts"] if part["type"] == "tool_call_response"]
    names = {part["id"]: part["name"] for part in calls}
    for position, result in enumerate(results):
        if call_id := result["id"]:
            name = names.get(call_id) or tally.asked.get(call_id)
        else:  # with no ids, the results are in the order of the calls
            name = calls[position]["name"] if position < len(calls) else None
        if name:
            yield name, (name, call_id or position, len(messages)), result["response"]


def _note_offer(call: CallRecord, offered: set[str], tally: Tally, in_framework: bool) -> None:
    sightings = runtime.get(Sightings)
    folded = set(map(str.casefold, offered))
    for table, names in ((policies.by_name, offered), (policies.from_file, folded)):
        for name in table.copy():
            # Whether a framework added a prefix or a namespace is known only at the tool's call.
            alike = {each for each in names if each.endswith(f"_{name}") or each in name.split(".")}
            if name in names:
                sightings.offered.add(name)
            elif in_framework and alike:
                sightings.lookalikes[name] = alike
    is_first = not tally.offered
    if len(tally.offered) < MAX_REMEMBERED:
        tally.offered |= offered
    if call.run is None:
        _warn_of_unmatched(sightings, tally)
    elif is_first:  # a later request of the run may offer it
        call.run.root.before_end.append(partial(_warn_of_unmatched, sightings, tally))


def _warn_of_unmatched(sightings: Sightings, tally: Tally) -> None:
    for name in {*policies.by_name, *policies.from_file} - sightings.called - sightings.offered:
        if (alike := sightings.lookalikes.get(name, set())) - sightings.seen_tools:
            continue
        from difflib import get_close_matches

        close = sorted(alike) or get_close_matches(name, tally.offered, n=1)
        warn_once(
            ("unmatched", name),
            "%s has matched no tool so far: no model was offered one of that name.%s",
            f"configure_tool({name!r})" if name in policies.by_name else f"The policy's {name!r}",
            f" Did you mean {close[0]!r}?" if close else "",
        )
        sightings.offered.add(name)  # it has been said
