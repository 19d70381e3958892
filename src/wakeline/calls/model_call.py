"""One request to a model, whichever client makes it."""

from typing import Any

from opentelemetry import context
from opentelemetry.trace import Span, SpanKind

from wakeline import content
from wakeline._runtime.settings import settings
from wakeline.calls import details
from wakeline.calls.call import Call
from wakeline.gates import admission
from wakeline.pipeline import publish, span_attributes
from wakeline.pipeline.records import CallRecord
from wakeline.schema import attributes as attr
from wakeline.schema.enums import Kind
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.limits import amount
from wakeline.schema.rows import Tokens

# A framework may open a stream in another task, and take only OpenTelemetry's context along.
REPORTED = context.create_key("wakeline.reported_model")


class ModelCall(Call):
    span_kind = SpanKind.CLIENT
    _content: dict[str, Any] | None = None  # for the log-based event

    def __init__(
        self,
        model: str,
        *,
        provider: str | None,
        operation: str = "chat",
        attributes: dict[str, Any] | None = None,
        parent: CallRecord | None = None,
        span: Span | None = None,
    ) -> None:
        super().__init__(Kind.MODEL, model, parent=parent, span=span)
        self.provider, self.operation = provider, operation
        self.request = attributes or {}

    def begin(self) -> None:
        self.place()
        if outer := outer_view(self.parent):
            outer.hand_bill_to(self)
        admission.admit(self)
        self.open()
        settings.prices.warm()

    def may_enclose(self, operation: str) -> bool:
        """Whether a request of this kind, made now, could be the one that this call stands for."""
        return not self.ended_ns and self.is_like(operation)

    def hand_bill_to(self, inner: "ModelCall") -> None:
        """Two layers see one request. The inner one is nearer to the wire, so it is the bill."""
        if self.billable and not self.ended_ns:
            self.billable = False
            self.withdraw()

    def withdraw(self) -> None:
        if self.run:
            self.run.withdraw(self)

    def capture(self, attribute: str, value: object) -> None:
        if settings.content_on_spans:
            recurs = attribute == attr.TOOL_DEFINITIONS
            render = content.render_recurring if recurs else content.render
            self.attributes[attribute] = render(value)
        if settings.content_in_events:
            self._content = {**(self._content or {}), attribute: content.redacted(value)}

    @property
    def wants_text(self) -> bool:
        return publish.wants_text(self)

    def text(self, delta: str) -> None:
        publish.text(self, delta)

    def retried(self, reason: str | None = None) -> None:
        """The client is about to send the request again."""
        self.retries += 1
        publish.occurred(self, "model.retry", {"attempt": self.retries + 1, "reason": reason})

    def conclude(self, error: BaseException | None, result: Any) -> None:
        super().conclude(error, result)
        if self._content and self.billable:
            attributes = span_attributes.opening(self)[1] | span_attributes.closing(self)
            details.emit(self, attributes | self._content)


def outer_view(parent: CallRecord | None) -> ModelCall | None:
    """The model call of a layer above, for a request that starts under `parent`."""
    reported = context.get_value(REPORTED)
    if isinstance(reported, ModelCall) and not reported.ended_ns and reported.parent is parent:
        return reported
    return parent if isinstance(parent, ModelCall) else None


class Model:
    """What `with wakeline.model(...) as call` gives."""

    __slots__ = ("_call",)

    def __init__(self, call: ModelCall) -> None:
        self._call = call

    def usage(
        self,
        input: int | None = None,
        output: int | None = None,
        *,
        cache_read: int | None = None,
        cache_write: int | None = None,
        reasoning: int | None = None,
    ) -> None:
        """Report tokens. `input` includes both cache counts, and `output` includes `reasoning`."""
        given = Tokens(input, output, cache_read, cache_write, reasoning)
        tokens = Tokens._make(
            None if count is None else int(amount(f"usage({name}=)", count, whole=True))
            for name, count in given._asdict().items()
        )
        if input is not None and (cache_read or 0) + (cache_write or 0) > input:
            raise ConfigurationError("usage(input=) must include the cached tokens")
        self._call.tokens = None if input is None and output is None else tokens
