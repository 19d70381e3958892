"""What `instrument()` chose, where every call can read it."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Literal, TypeAlias

from opentelemetry import trace

from wakeline._runtime.otel_internals import FollowingTracer
from wakeline._runtime.randomness import private_tracer
from wakeline.schema.attributes import SCOPE
from wakeline.schema.version import __version__

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import Tracer

    from wakeline.schema.oversight import ApprovalRequest, Decision
    from wakeline.schema.policy_file import Policy

Approver: TypeAlias = Callable[["ApprovalRequest"], "bool | Decision | Awaitable[bool | Decision]"]
HostSpans: TypeAlias = Literal["all", "runs", "none"]


def _own_tracer(provider: trace.TracerProvider) -> trace.Tracer:
    return private_tracer(provider.get_tracer(SCOPE, __version__))


class Settings:
    """The defaults are what decorated code gets before `instrument()`, and after `shutdown()`."""

    def __init__(self) -> None:
        self.policy: Policy | None = None  # declares gates, so it outlives `shutdown()`
        self.reset()

    def reset(self) -> None:
        self.instrumented = False
        self.tracer: trace.Tracer = FollowingTracer(_own_tracer)
        # Records for the store what a host's sampler drops.
        self.unsampled_tracer: trace.Tracer | None = None
        # The same as `tracer`, while light spans can stand in for its own.
        self.light_tracer: Tracer | None = None
        self.content_on_spans = False
        self.content_in_events = False
        self.capture_content = False  # either of the two
        self.redact: Callable[[str], str] | None = None
        self.max_attribute_length: int | None = None
        self.stream_usage = False
        self.ignore_hosts: tuple[tuple[str, int | None], ...] = ()  # patterns, each with any port
        self.host_spans: HostSpans = "runs"
        self.approver: Approver | None = None
        self.metric_labels: tuple[str, ...] = ()
        self.backdate_ns = 0  # the demo's, for its past week


settings = Settings()
