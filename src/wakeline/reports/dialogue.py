"""What was said in a conversation, though each model call sends its history again."""

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import groupby
from typing import NamedTuple

from wakeline.content.shortening import SHORTENED
from wakeline.reports import captions
from wakeline.reports.numbering import steps_of
from wakeline.reports.reading import get_trace
from wakeline.reports.search import list_runs
from wakeline.reports.trace import Trace
from wakeline.schema import attributes as names
from wakeline.schema.enums import RUN_KINDS, Kind
from wakeline.schema.runs import Message, SpanRecord

_INSTRUCTIONS = ("system", "developer")
_START = 24  # characters by which a shortened text is known again


class _Part(NamedTuple):
    """Parts are compared, not messages: a client may regroup a reply when it sends it back."""

    role: str
    text: str


def conversation(ref: str) -> Iterator[Message]:
    """Each message once, oldest first. `ref` is a conversation's id, or one of its runs.

    A run whose model calls have no messages is told by its input and output.
    """
    heard = _Heard()
    for trace in _traces(ref):
        calls = [
            (number, span)
            for number, span in steps_of(trace).items()
            if span.kind is Kind.MODEL and any(captions.messages_of(span))
        ]
        for number, span in sorted(calls, key=lambda call: call[1].started_at):
            for (_, role), parts in groupby(heard.news(span), lambda new: (new[0], new[1].role)):
                text = "\n".join(part.text for _, part in parts)
                yield Message(role=role, text=text, run_id=trace.run_id, step=number)
        if not calls:
            own = (s for s in trace.spans if s.kind in RUN_KINDS and s.run_id == trace.run_id)
            for role, text in dict.fromkeys(said for s in own for said in captions.content_of(s)):
                yield Message(role=role, text=text, run_id=trace.run_id, step=None)


def _traces(ref: str) -> Iterator[Trace]:
    runs = [] if ref == "last" else list_runs(conversation_id=ref, limit=None)
    if not runs:
        trace = get_trace(ref)
        if not (trace.run and trace.run.conversation_id):
            yield trace
            return
        runs = list_runs(conversation_id=trace.run.conversation_id, limit=None)
    told: set[str] = set()
    for run in reversed(runs):
        if run.id not in told:
            trace = get_trace(run.id)
            told.update(child.id for child in trace.descendants)
            yield trace


class _Heard:
    """Tells history from news, also when a history is cut or the same words are said again."""

    def __init__(self) -> None:
        self._times: Counter[_Part] = Counter()
        self._starts: set[_Part] = set()
        self._asked: set[Hashable] = set()

    def news(self, call: SpanRecord) -> Iterator[tuple[Hashable, _Part]]:
        """Each new part, after the place of its message."""
        sent: list[tuple[Hashable, _Part]] = []
        replied: list[tuple[Hashable, _Part]] = []
        for index, (source, role, texts) in enumerate(captions.messages_of(call)):
            side = replied if source == names.OUTPUT_MESSAGES else sent
            side += ((index, _Part(role, text.strip())) for text in texts if text.strip())
        replies = [at for at, (_, part) in enumerate(sent) if part.role == "assistant"]
        # What follows the last reply is new, unless it followed that very reply before: a retry.
        history = replies[-1] + 1 if replies else len(sent) - 1
        times: Counter[_Part] = Counter()
        for at, (place, part) in enumerate(sent):
            if at == history and replies:
                times.clear()
            times[part] += 1
            if part.role in _INSTRUCTIONS:
                is_new = not (self._times[part] or self._is_cut_copy(part))
            elif at < history:
                is_new = times[part] > self._times[part] and not self._is_cut_copy(part)
            else:
                reply = sent[history - 1][1] if replies else None
                after = (reply, self._times[reply]) if reply else call.run_id
                is_new = (after, part, times[part]) not in self._asked
                self._asked.add((after, part, times[part]))
            if is_new:
                yield place, self._note(part)
        yield from ((place, self._note(part)) for place, part in replied)

    def _note(self, part: _Part) -> _Part:
        self._times[part] += 1
        self._starts.add(_Part(part.role, part.text[:_START]))
        return part

    def _is_cut_copy(self, part: _Part) -> bool:
        return SHORTENED in part.text and _Part(part.role, part.text[:_START]) in self._starts
