"""One request to a model and its reply, from the gates to the end of the span."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from time import perf_counter
from types import TracebackType
from typing import Any, ClassVar, NamedTuple

from wakeline._runtime.faults import contained, report
from wakeline._runtime.interrupts import is_interrupt
from wakeline._runtime.settings import settings
from wakeline.calls import exceptions, policies
from wakeline.calls.model_call import ModelCall
from wakeline.gates import admission
from wakeline.integrations.models import estimates, messages
from wakeline.integrations.models.fields import NOTHING, Fields, fields, word
from wakeline.integrations.models.messages import Draft, Part, Prompt
from wakeline.integrations.models.services import Service
from wakeline.pipeline import assumed_usage
from wakeline.pricing.charges import Charges, PriceExtra, combined
from wakeline.schema import attributes
from wakeline.schema.rows import Tokens

sending: ContextVar["Exchange | None"] = ContextVar("wakeline.sending", default=None)
"""The exchange whose client is at work here, for the patches on that client's insides."""

GATEWAY_TIMEOUTS = (504, 524)  # the model behind the gateway may have gone on, and be billed


class Setting(NamedTuple):
    """A field of the request that goes on the span. No other does."""

    field: str
    attribute: str
    read: Callable[[Any], object]  # None for a value of the wrong type, such as `omit`


class Exchange:
    """`with exchange:` goes around the client's call, and `finish` follows the reply.

    Give `recover` whatever comes out of the two, since a signal handler can raise between them.

    A subclass knows one API's shapes. It defines `tokens`, `read` and `prompt`, and for streams
    `add` and `is_plain`. Whatever the first four raise is contained.
    """

    operation = "chat"
    api: str | None = None  # genai-prices' name for the shape of the usage
    settings: ClassVar[tuple[Setting, ...]] = ()
    _settings: ClassVar[dict[str, tuple[str, Callable[[Any], object]]]]

    # What the subclass finds in the reply
    response_id: object = None
    response_model: object = None
    tier: object = None
    speed: object = None
    usage: Fields = NOTHING
    why_no_usage: str | None = None
    reports_zero = False  # counts of zero mean that nothing was used
    complete = False  # the stream's last event has come

    streams_json_lines = False  # and not server-sent events

    part_of: ModelCall | None = None  # the call that is recorded in place of this one
    at_work = False  # its client is running, so a request on the wire is this one
    path = ""  # how its own request's path ends, if the client has said
    attempts = 0  # requests on the wire so far
    attempt_error: BaseException | None = None
    attempt_status: int | None = None
    added_to_request: Fields = NOTHING
    prompt_comes_later = False
    # Whether a client that this one called brought the reply. None if it called no other.
    served_by_inner: bool | None = None
    failure: str | None = None  # why the latest attempt failed
    detailed = False  # somebody wants the reply's text
    skimming = False  # plain chunks need no full reading
    _started = 0.0
    _drafts: dict[int, Draft] | None = None
    _returned = _finished = _notes_calls = False

    def __init_subclass__(cls) -> None:
        cls._settings = {setting.field: setting[1:] for setting in cls.settings}

    def __init__(
        self, service: Service, request: Fields, streamed: bool = False, *, model: object = None
    ) -> None:
        self.service = service
        self.request = request
        self.streamed = streamed
        self.reasons: dict[int, str] = {}  # by choice
        self.answers: dict[int, list[Part]] = {}
        described: dict[str, Any] = {**service.attributes}
        try:
            given = self.options(request)
            for field in filter(given.__contains__, self._settings):
                attribute, read = self._settings[field]
                if (value := read(given[field])) is not None:
                    described[attribute] = value
        except Exception as error:
            report("reading a request's settings", error)
        if streamed:
            described[attributes.STREAM] = True
        name = word(model or request.get("model")) or "unknown"
        self.call = call = ModelCall(name, service.provider, self.operation, described)
        call.by_hand = False
        call.estimate = partial(estimates.tokens, request, described)
        call.price_extra = service.price_extra

    def options(self, request: Fields) -> Fields:
        """The part of the request that holds its settings."""
        return request

    def prompt(self, request: Fields) -> Prompt | None:
        return None

    def read(self, reply: Fields) -> None:
        """Take in a whole reply."""
        raise NotImplementedError

    def is_plain(self, chunk: Any) -> bool:
        """Whether a chunk holds only content. It runs for every chunk, and must not raise."""
        return False

    def add(self, chunk: Fields) -> bool:
        """Take in a chunk, and say whether the caller is to get it."""
        raise NotImplementedError

    def written_in(self, chunk: Fields) -> object:
        """The part of a chunk that has the model's new text."""
        return chunk

    def charges(self, usage: Fields) -> Charges | None:
        """What is billed beside the tokens."""
        return None

    def tokens(self, usage: Fields) -> Tokens:
        raise NotImplementedError

    def __enter__(self) -> None:
        call = self.call
        if self.part_of:
            self.part_of.take_part(call, partial(self.finish, stream_end="abandoned"))
        else:
            call.begin()
        self.detailed = settings.capture_content or call.wants_text
        if settings.capture_content and not self.prompt_comes_later:
            self.record_prompt(self.request)
        if (policies.by_name or policies.must_ask or policies.from_file) and sending.get() is None:
            with contained("looking for a missed gate"):
                from wakeline.integrations.models import gate_checks

                offers_one = gate_checks.read_request(call, self.prompt(self.request))
                # The next request may have only the ids of this reply's calls.
                self._notes_calls = offers_one and self.api == "responses"
                self.detailed |= self._notes_calls
        self._started = perf_counter()
        self._token = sending.set(self)
        self.at_work = True
        if not self.part_of:
            call.enter()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.call.leave()
        self.at_work, self.attempt_error = False, None
        try:  # noqa: SIM105  (`suppress` is three more calls for each request)
            sending.reset(self._token)
        except ValueError:  # a pending coroutine is collected in another context
            pass
        self._returned = True
        if isinstance(outer := self._token.old_value, Exchange) and not outer.served_by_inner:
            alike = (outer.operation == "embeddings") == (self.operation == "embeddings")
            outer.served_by_inner = alike and error is None and not outer._returned
        if error is not None:
            with contained("reading an exception"):
                status = getattr(vars(error).get("response"), "status_code", None)
                if (self.attempt_status or status) in GATEWAY_TIMEOUTS:
                    self.call.lose_reply()
            self.finish(error)

    async def __aenter__(self) -> None:
        self.call.place()
        await admission.prepare(self.call)
        self.__enter__()

    async def __aexit__(self, *outcome: Any) -> None:
        self.__exit__(*outcome)

    def record_prompt(self, request: Fields) -> None:
        if not settings.capture_content:
            return
        with contained("recording a prompt"):
            if prompt := self.prompt(request):
                self.call.capture(attributes.INPUT_MESSAGES, prompt.messages)
                if prompt.system:
                    self.call.capture(attributes.SYSTEM_INSTRUCTIONS, prompt.system)
                if prompt.tools:
                    self.call.capture(attributes.TOOL_DEFINITIONS, prompt.tools)

    def attempt(self) -> None:
        """A request is about to go on the wire. Raises if it is a retry in a stopped run."""
        error, self.attempt_error = self.attempt_error, None
        status, self.attempt_status = self.attempt_status, None
        if status in GATEWAY_TIMEOUTS or (error is not None and exceptions.was_sent_in_vain(error)):
            assumed_usage.add_lost_attempt(self.call)
        if self.attempts:
            admission.check_stops(self.part_of or self.call)
        self.attempts += 1

    def retried(self, cause: str) -> None:
        with contained("recording a retry"):
            self.call.retried(self.failure or cause)
        self.failure = None

    def take_reply(self, reply: object) -> None:
        try:
            self.read(fields(reply))
            if self.answers and self.call.wants_text:
                parts = self.answers.get(0, ())
                self.say("".join(part["content"] for part in parts if part["type"] == "text"))
        except Exception as error:
            report("reading a reply", error)

    def skimmer(self) -> Callable[[Any], bool]:
        """What takes in a plain chunk, and says whether it has. Any other goes to `take`."""
        call = self.call
        if self.detailed:
            return self.skim_text if call.is_reserved or call.wants_text else self.keep_text
        return self.skim if call.is_reserved else self.is_plain

    def keep_text(self, chunk: Any) -> bool:
        """`skim_text`, for a stream whose text is only recorded at its end."""
        return self.skim_text(chunk)

    def skim_text(self, chunk: Any) -> bool:
        """`is_plain`, for a stream whose text is wanted. Without it each chunk is read in full."""
        return False

    def skim(self, chunk: object) -> bool:
        """`is_plain`, for a stream whose text a budget may have to count."""
        if is_plain := self.is_plain(chunk):
            self._measure(chunk)
        return is_plain

    def _measure(self, chunk: object) -> None:
        try:
            self.call.delivered += estimates.written(self.written_in(fields(chunk)))
        except Exception as error:
            report("measuring a stream", error)

    def take(self, chunk: object) -> bool:
        if self.call.is_reserved:
            self._measure(chunk)
        if self.call.first_chunk_seconds is None:
            self.note_first_chunk()
        try:
            passes = self.add(fields(chunk))
        except Exception as error:
            report("reading a stream", error)
            return True
        # Chunks are read in full until one has named the model.
        self.skimming = self.response_model is not None
        return passes

    @property
    def is_answered(self) -> bool:
        """Whether every choice of a stream has given its finish reason."""
        return len(self.reasons) >= (self.call.request.get(attributes.CHOICE_COUNT) or 1)

    def note_first_chunk(self) -> None:
        if self.call.first_chunk_seconds is None:
            self.call.first_chunk_seconds = perf_counter() - self._started

    def draft(self, choice: int = 0) -> Draft:
        if self._drafts is None:
            self._drafts = {}
        if (draft := self._drafts.get(choice)) is None:
            draft = self._drafts[choice] = Draft()
        return draft

    def say(self, text: object) -> None:
        if text and isinstance(text, str) and not self.served_by_inner:
            self.call.text(text)

    def failed(self, code: object) -> None:
        """The reply reports a failure that the client does not raise."""
        self.call.error_type = str(code)[:64] if code else "_OTHER"

    def finish(self, error: BaseException | None = None, stream_end: str | None = None) -> None:
        if self._finished:
            return
        try:
            self._finished = True
            if self.served_by_inner is False and error is None:
                self.call.billable = True  # the inner call failed, or was for something else
            try:
                self._record_header(stream_end)
            except Exception as fault:
                report("recording a reply", fault)
            try:
                self._record_usage(error, stream_end)
            except Exception as fault:
                report("recording usage", fault)
            if settings.capture_content:
                with contained("recording a reply's content"):
                    self._record_answers(whole=error is None and stream_end in (None, "exhausted"))
            if self._notes_calls:
                from wakeline.integrations.models import gate_checks

                gate_checks.read_reply(self.call, self.answers.get(0, ()))
            if self.part_of:
                self.part_of.end_part(self.call, error)
            else:
                self.call.finish(error)
        except BaseException as interrupt:
            self.recover(interrupt)
            raise

    def recover(self, error: BaseException) -> None:
        """After an interrupt, leave its call ended, and no later request taken for its own."""
        if not is_interrupt(error):
            return
        self.at_work = False
        if sending.get() is self:
            outer = self._token.old_value if hasattr(self, "_token") else None
            sending.set(outer if isinstance(outer, Exchange) else None)
        if self.part_of:  # which ends its open parts itself
            return
        if self.call.started_ns and not self.call.ended_ns:
            with contained("recording an interrupted reply"):  # which is still paid for
                how = "cancelled" if self._returned else None
                self._record_header(how)
                self._record_usage(error, how)
        self._finished = True
        self.call.recover(error)

    def disown(self) -> None:
        """Leave the recording of this exchange to another process."""
        self._finished = True

    def _record_header(self, stream_end: str | None) -> None:
        call = self.call
        call.response_model = word(self.response_model)
        if response_id := word(self.response_id):
            call.attributes[attributes.RESPONSE_ID] = response_id
        if reasons := self.reasons:
            in_order = reasons if len(reasons) == 1 else dict(sorted(reasons.items()))
            call.attributes[attributes.FINISH_REASONS] = tuple(in_order.values())
        if stream_end and self.streamed:
            call.attributes[attributes.STREAM_END] = stream_end

    def _record_usage(self, error: BaseException | None, stream_end: str | None) -> None:
        call, usage = self.call, self.usage
        tokens = self.tokens(usage)
        if tokens.input or tokens.output or (0 in tokens[:2] and self._believes_zero()):
            charges = self.charges(usage)
            more = charges and charges.iterations
            call.tokens = combined(tokens, more) if more else tokens
            context = {"service_tier": word(self.tier) or "", "speed": word(self.speed) or ""}
            call.price_extra = PriceExtra(self.service.url, self.api, usage, context, charges)
            if tokens.output is not None or self.operation == "embeddings":
                return
        if stream_end not in (None, "exhausted"):
            why = f"the reply was {stream_end} before its usage came"
        elif error is None and (not call.error_type or call.first_chunk_seconds is not None):
            why = self.why_no_usage or "the reply reported no usage"
        else:
            return
        call.attributes[attributes.USAGE_UNKNOWN] = why

    def _believes_zero(self) -> bool:
        """A request that a model reads has tokens, so zeros are a server's way to say nothing.

        They are believed beside a stated price, as a gateway's cache gives, and from a filter.
        """
        if self.reports_zero or "content_filter" in self.reasons.values():
            return True
        charges = self.charges(self.usage)
        return bool(charges and (charges.stated is not None or charges.units or charges.iterations))

    def _record_answers(self, *, whole: bool) -> None:
        drafts = {choice: draft.parts() for choice, draft in (self._drafts or {}).items()}
        implied = "stop" if whole else "error"  # the format requires a finish reason
        answers = [
            messages.answer(parts, self.reasons.get(choice, implied))
            for choice, parts in sorted((drafts | self.answers).items())
        ]
        if answers:
            self.call.capture(attributes.OUTPUT_MESSAGES, answers)


class Unread(Exchange):
    """A paid request that we cannot read. It is gated, and its run's cost is partial."""

    operation = "other"
    why_no_usage = "wakeline cannot read what this request used: report that with wakeline.model"

    def __init__(
        self, service: Service, request: Fields, *, model: object = None, operation: str = "other"
    ) -> None:
        self.operation = operation
        super().__init__(service, request, model=model)

    def read(self, reply: Fields) -> None:
        pass

    def add(self, chunk: Fields) -> bool:
        return True

    def tokens(self, usage: Fields) -> Tokens:
        return Tokens()


def or_unread(read: Callable[..., Exchange], *request: Any, streamed: bool = False) -> Exchange:
    """The exchange of a request that is known to be a model's. A fault skips none of its gates."""
    try:
        return read(*request)
    except Exception as error:
        report("reading a request", error)
        unread = Unread(Service("unknown", None, {}), NOTHING, operation="chat")
        unread.streamed = streamed
        return unread
