"""What `instrument()` chose, where every call can read it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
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


@dataclass(slots=True, eq=False, repr=False)
class Settings:
    """The defaults are what decorated code gets before `instrument()`, and after `shutdown()`."""

    instrumented: bool = False
    tracer: trace.Tracer = field(default_factory=lambda: FollowingTracer(_own_tracer))
    # Records for the store what a host's sampler drops.
    unsampled_tracer: trace.Tracer | None = None
    # The same as `tracer`, while light spans can stand in for its own.
    light_tracer: "Tracer | None" = None
    content_on_spans: bool = False
    content_in_events: bool = False
    capture_content: bool = False  # either of the two
    redact: Callable[[str], str] | None = None
    max_attribute_length: int | None = None
    stream_usage: bool = False
    ignore_hosts: tuple[tuple[str, int | None], ...] = ()  # patterns, each with its port if any
    host_spans: HostSpans = "runs"
    approver: Approver | None = None
    policy: "Policy | None" = None  # declares gates, so it outlives `shutdown()`
    metric_labels: tuple[str, ...] = ()
    backdate_ns: int = 0  # the demo's, for its past week

    def reset(self) -> None:
        Settings.__init__(self, policy=self.policy)


settings = Settings()
