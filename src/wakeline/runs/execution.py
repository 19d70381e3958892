"""The live record of one call. `tracing` opens and ends it; the floors below read it."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from opentelemetry.trace import INVALID_SPAN, Span

from wakeline.runs.scope import NO_LABELS, Labels
from wakeline.schema.enums import ChangeRisk, ExecutionStatus, Kind
from wakeline.schema.rows import Tokens

if TYPE_CHECKING:
    from wakeline.runs.run import LiveRun


class Execution:
    """One span's worth of work. For a run's own span, `run` is that run.

    Defaults sit on the class, so that a call pays only for the fields that it sets.
    """

    parent: "Execution | None" = None
    run: "LiveRun | None" = None
    labels: Labels = NO_LABELS
    span: Span = INVALID_SPAN
    started_ns = 0
    ended_ns = 0
    status = ExecutionStatus.RUNNING
    error_type: str | None = None
    error_expected = False
    in_totals = False  # its usage has been added to its runs
    counted = False  # already in its runs' call counts

    # Model calls
    operation = "chat"
    provider: str | None = None
    response_model: str | None = None
    tokens: Tokens | None = None
    cost: float | None = None
    price_extra: Any = None
    first_chunk_seconds: float | None = None
    retries = 0
    # False when another execution accounts for the same request.
    billable = True
    # A rough guess at the call's usage, asked for only under a budget.
    estimate: Callable[[], Tokens] | None = None
    reserved: tuple[float, int] | None = None  # dollars and tokens held while in flight

    # Tool calls
    call_id: str | None = None
    risk: ChangeRisk | None = None
    arguments_digest: str | None = None
    result_digest: str | None = None
    replayed = False
    approval_id: str | None = None
    goes_ahead = False  # approved and at work, so another call's block does not reach into it
    notified = False  # an approver or a subscriber had word of it before it ran

    # Guardrails and handoffs
    triggered = False
    reason: str | None = None

    def __init__(self, kind: Kind, name: str) -> None:
        self.kind = kind
        self.name = name
        # Written to the span when it ends.
        self.attributes: dict[str, Any] = {}

    def outwards(self) -> Iterator["Execution"]:
        """This execution, then each that encloses it."""
        each: Execution | None = self
        while each is not None:
            yield each
            each = each.parent

    @property
    def agent(self) -> str | None:
        return self.run.agent if self.run else None

    @property
    def seconds(self) -> float:
        return (self.ended_ns - self.started_ns) / 1e9

    @property
    def usage_is_whole(self) -> bool:
        """A stream that was cut short may have told its input, but not its output."""
        tokens = self.tokens
        return tokens is not None and (tokens.output is not None or self.operation == "embeddings")

    @property
    def model(self) -> str:
        """The model to price: the one that answered, else the one that was asked for."""
        return self.response_model or self.name
