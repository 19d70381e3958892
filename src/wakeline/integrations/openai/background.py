"""Background responses, whose usage comes with a later poll. Each is billed once.

Inside a run, the request's span stays open until a poll finds the response finished. If there is
no run, or the run ends first, the span ends without usage, and that poll adds a child span with it.
"""

import re
from typing import NamedTuple

from wakeline._runtime.settings import settings
from wakeline.calls.model_call import ModelCall
from wakeline.integrations.models.exchange import Exchange
from wakeline.integrations.models.fields import NOTHING, Fields, word
from wakeline.integrations.models.services import Service
from wakeline.integrations.openai.responses import UNFINISHED, Responses

MAX_AWAITED = 10_000  # past this, the oldest response is forgotten

_POLL = r"/responses/([^/]+)(?:/cancel)?"


class _Ended(NamedTuple):
    service: Service
    call: ModelCall


_awaited: "dict[str, Background | _Ended]" = {}


class Background(Responses):
    why_no_usage = "the response was still running in the background"
    _waiting = False

    def finish(self, error: BaseException | None = None, stream_end: str | None = None) -> None:
        response_id = word(self.response_id)
        if self._waiting:
            return
        if response_id is None or self.status not in UNFINISHED:
            super().finish(error, stream_end)
            return
        # A stream that is cut does not stop the response, which can be polled or resumed.
        self._waiting, self._response_id = True, response_id
        _drop(response_id)  # a gateway may answer a repeated request with the same response
        _awaited[response_id] = self
        if len(_awaited) > MAX_AWAITED:
            _drop(next(iter(_awaited)))
        if error is None and (run := self.call.run) and not run.call.ended_ns:
            run.before_end.append(self.give_up)
        else:
            self.give_up(error, stream_end)

    def give_up(self, error: BaseException | None = None, stream_end: str | None = None) -> None:
        """End the span without its usage, unless a poll has taken it."""
        response_id = self._response_id
        if _awaited.get(response_id) is self and _awaited.pop(response_id, None) is self:
            _awaited[response_id] = _Ended(self.service, self.call)
            super().finish(error, stream_end)
            self.call.estimate = None  # it holds the prompt

    def settle(self, reply: Fields) -> None:
        self.take_reply(reply)
        super().finish()


class _Poll(Responses):
    """Looks at a reply for the call that waits for it. A poll has no span, and passes no gate."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def read(self, reply: Fields) -> None:
        if reply.get("status") in UNFINISHED:
            return
        # Of several polls at once, only one gets it.
        awaited = _awaited.pop(word(reply.get("id")) or "", None)
        if isinstance(awaited, Background):
            awaited.settle(reply)
        elif awaited is not None:
            _bill_late(awaited, reply)

    def finish(self, error: BaseException | None = None, stream_end: str | None = None) -> None:
        pass


def poll(path: str, streamed: bool) -> Exchange | None:
    if _awaited and (found := re.fullmatch(_POLL, path)) and (awaited := _awaited.get(found[1])):
        return _Poll(awaited.service, NOTHING, streamed=streamed)
    return None


def forget() -> None:
    for response_id in list(_awaited):
        _drop(response_id)


def _drop(response_id: str) -> None:
    if isinstance(awaited := _awaited.get(response_id), Background):
        awaited.give_up()
    _awaited.pop(response_id, None)


def _bill_late(ended: _Ended, reply: Fields) -> None:
    late = Responses(ended.service, NOTHING, model=ended.call.name)
    late.detailed = settings.capture_content
    late.call.parent, late.call.counted = ended.call, True
    late.call.place()
    late.call.open()
    late.take_reply(reply)
    late.finish()
