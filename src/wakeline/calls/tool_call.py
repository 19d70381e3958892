"""One call of a tool, decorated or a framework's own."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from opentelemetry.trace import Span

from wakeline._runtime.faults import contained, report
from wakeline._runtime.settings import settings
from wakeline.calls import filed_policies, missed_gates, policies
from wakeline.calls.call import NO_RESULT, Call
from wakeline.calls.policies import NO_POLICY, ToolPolicy
from wakeline.calls.run_call import RunCall, resumable_around
from wakeline.calls.signatures import Signature
from wakeline.content.digests import digest
from wakeline.gates import admission
from wakeline.pipeline import observers
from wakeline.pipeline.records import CallRecord, LiveRun, digest_key
from wakeline.pipeline.steps import pipeline
from wakeline.schema import attributes as attr
from wakeline.schema.enums import COMPLETED, GRAVE_RISKS, TOOL, Kind

if TYPE_CHECKING:
    from wakeline.calls.resumption import Resumption
    from wakeline.gates.approval_gate import ApprovalGate
    from wakeline.gates.approval_requests import Identity
    from wakeline.gates.corrections import Parameters


def _anything() -> Any:
    return Any


class ToolCall(Call):
    """If it is `replayed` after `begin`, do not run the tool: `result` is its answer.

    A framework's integration sets `framework`. A decorated tool that then begins directly inside,
    under one of the same names, joins that execution: it adds its gates, and no second span.
    `returns` gives the type through which a recorded result is restored.

    It is `dispatched` if the framework runs it for a model. Its run then knows of it from its
    gates to its end, and what the model is told of a failure is not kept as its result.
    """

    _host: "ToolCall | None" = None  # the framework's execution that this one joined
    joined = False
    dispatched = False
    resumption: "Resumption | None" = None  # of the run that dispatched it
    # What the tool raised, if the framework turns that into a message for the model
    swallowed: BaseException | None = None
    parameters: "Parameters | None" = None  # from a framework whose arguments can be corrected
    was_vetted = False  # by a check of the tool's own, which a correction would get round
    changes: Mapping[str, Any] = {}  # what a person has corrected
    # Which tool it is, beside its name
    signature: Signature | None = None  # of a decorated function
    positional: tuple[Any, ...] = ()  # that function's arguments, with `self`
    keywords: Mapping[str, Any] = {}  # with those that the model does not see
    function: Callable[..., Any] | None = None  # of a framework's tool
    namespace: tuple[str, ...] = ()  # or its server's name
    address: object = None  # of its server
    own_names: tuple[str, ...] = ()  # before a framework renamed it, or with its namespace
    declared: tuple[ToolPolicy, ...] = ()  # on a framework's tool object
    is_guard = False  # it stands in a framework's tool object, for a decorator above that
    joins_observed = False  # a framework's call, whose span has been taken for a call already
    _admitted = False  # by a call that joined it
    # The policies that this execution has applied, and the guards that it has passed
    _applied: tuple[ToolPolicy, ...] = ()
    _guards: tuple[Signature | None, ...] = ()
    _adds: Sequence[ToolPolicy] = ()
    _own_run: RunCall | None = None
    _gate: "ApprovalGate | None" = None

    def __init__(
        self,
        name: str,
        arguments: Mapping[str, Any],
        policy: ToolPolicy = NO_POLICY,
        *,
        returns: Callable[[], Any] = _anything,
        aliases: Collection[str] = (),
        call_id: str | None = None,
        framework: bool = False,
        parent: CallRecord | None = None,
        span: Span | None = None,
    ) -> None:
        Call.__init__(self, TOOL, name, parent=parent, span=span)
        self.arguments, self.policy, self.returns = arguments, policy, returns
        self.aliases, self.call_id, self.framework = aliases, call_id, framework

    def begin(self) -> None:
        try:
            gate = None
            if (policy := self._prepare()) is not NO_POLICY:
                if own := self._run_of_its_own(policy):
                    self._own_run = own
                    own.begin()
                    self._move_into(own)
                if gate := self._gate_for(policy):
                    gate.clear()
            self._admit(gate)
            self._start_recording()
        except BaseException as error:
            self._refused(error)
            if self._own_run and self._own_run is self.parent:
                self._own_run.finish(error)
            raise

    async def begin_async(self) -> None:
        try:
            policy = self._prepare()
            if own := self._run_of_its_own(policy):
                self._own_run = own
                await own.begin_async()
                self._move_into(own)
            if gate := self._gate_for(policy):
                await gate.clear_async()
            elif self._host is None:
                await admission.prepare(self)
            elif self._host.observed and not self._host._admitted:
                await admission.prepare(self._host)
            self._admit(gate)
            await self._start_recording_async()
        except BaseException as error:
            self._refused(error)
            if self._own_run and self._own_run is self.parent:
                await self._own_run.finish_async(error)
            raise

    def _prepare(self) -> ToolPolicy:
        self.place()
        parent = self.parent
        if self.dispatched and (owner := resumable_around(parent)) and owner.resumption:
            self.resumption = owner.resumption
            self.resumption.tools_at_work.add(self)
        if (
            self.policy is NO_POLICY
            and not (self.declared or policies.any_declared())
            and not isinstance(parent, ToolCall)
        ):
            return NO_POLICY
        names = (self.name, *self.own_names)
        declared = [] if self.policy is NO_POLICY else [self.policy]
        declared += [*self.declared, *policies.named(*names)]
        if isinstance(parent, ToolCall) and self._join(parent):
            declared += policies.named(parent.name)  # if it is only observed, nothing has yet
            declared = [each for each in declared if not parent._has_applied(each)]
            policy = policies.combined(declared)
            parent.risk = parent.risk or policy.risk
            parent.expected_errors += policy.expected_errors
            parent._applied += tuple(declared)
        elif declared:
            policy, self._applied = policies.combined(declared), tuple(declared)
        else:
            policy, self._applied = NO_POLICY, ()
        if self.is_guard:
            (self._host or self)._guards += (self.signature,)
        self._adds = declared
        if settings.policy:
            policy = filed_policies.stricter_tool(policy, declared)
        if policies.by_name or policies.must_ask or policies.from_file:
            missed_gates.saw(self.run, names, self.aliases, is_new=self._host is None)
        if policy is not NO_POLICY:
            self.risk, self.plan = policy.risk, policy.plan
            self.expected_errors = policy.expected_errors
        return policy

    def _gate_for(self, policy: ToolPolicy) -> "ApprovalGate | None":
        subject = self._host or self
        if policy.approval is None or self.run is None:
            return None
        if subject.approval_id and subject.notified:  # one rule's waiver is none of another's
            return None
        from wakeline.gates.approval_gate import ApprovalGate
        from wakeline.gates.approval_requests import Question, strictest

        others = [each.approval for each in self._adds if each.approval]
        rules = [policy.approval, *(each for each in others if each is not policy.approval)]
        if (asking := strictest(rules, self.arguments)) is None:
            return None
        rule, reason = asking
        if policy.risk in GRAVE_RISKS:
            reason += f"; it is declared {policy.risk}"
        observers.need_patches()  # so that the run's next model call stops too
        subject.run = self.run
        question = Question(
            self.run,
            subject.name,
            self.arguments,
            self.returns,
            rule,
            reason,
            self.labels.custom,
            identity=self._identity(subject),
            parameters=None if subject.was_vetted else self.parameters or self._own_parameters(),
            after_json=self._may_be_restored(self.run),
        )
        return ApprovalGate(subject, question)

    def _may_be_restored(self, run: LiveRun) -> bool:
        """Whether its arguments may come from a checkpoint, or from a framework's saved state."""
        if resumable_around(self.parent):
            return run.root.attempt > 1 or run.root.was_stopped
        return run.root.attempt > 1 and any(each.checkpoint for each in run.lineage)

    def _own_parameters(self) -> "Parameters | None":
        from wakeline.gates.corrections import Parameters

        signature, passed = self.signature, len(self.positional)
        if signature is None or self.is_guard:
            return None

        def correct(changes: dict[str, Any]) -> None:
            self.corrected = signature.placed(changes, passed)

        names = [name for name in self.arguments if signature.can_pass(name, passed)]
        return Parameters(lambda: signature.schema(names), correct)

    def _identity(self, subject: "ToolCall") -> "Identity":
        from wakeline.gates.approval_requests import Identity

        signature = self.signature or (Signature(self.function) if self.function else None)
        own = signature.identity(self.positional, self.keywords) if signature else Identity()
        return own._replace(
            namespace=subject.namespace or self.namespace,
            origin=(*own.origin, subject.address or self.address),
        )

    @property
    def met_its_gates(self) -> bool:
        return self.joined or bool(self._applied)

    def _has_applied(self, policy: ToolPolicy) -> bool:
        return any(policy is each for each in self._applied)

    def _join(self, host: "ToolCall") -> bool:
        if self.is_guard and host._has_applied(self.policy):
            if host.ended_ns or self.signature in host._guards:  # the tool calls itself
                return False
            self._host = host
            return True
        if self.joins_observed and host.observed and host.name == self.name:
            self._host = host  # a decorated function may join it still
            return True
        names = {self.name, *self.aliases}
        if self.framework or host.joined or not host.framework:
            return False
        if names.isdisjoint({host.name, *host.aliases}):
            return False
        self._host, host.joined = host, True
        return True

    def _run_of_its_own(self, policy: ToolPolicy) -> RunCall | None:
        """Approvals and changes belong to a run, so a gated tool outside any needs one."""
        if self.run is None and policy.gated:
            return RunCall(Kind.AGENT, self.name, parent=self.parent)
        return None

    def _move_into(self, own: RunCall) -> None:
        self.parent = own
        self._parent_is_given, self.run, self.labels = True, own.run, own.labels

    def _admit(self, gate: "ApprovalGate | None") -> None:
        subject = self._host or self
        if gate and gate.changes:
            subject.changes, self.arguments = gate.changes, {**self.arguments, **gate.changes}
        if gate and gate.replay:
            self.replayed = subject.replayed = True
            (self.result, self.deferred), self.plan = gate.replay, None
        else:
            self._gate = gate
        if self._host:
            if self._host.observed and gate is None and not self._host._admitted:
                admission.admit(self._host)
            self._host._admitted = True
            admission.check_switches(self, replaying=self.replayed)  # its name may be another
            self.use_span(self._host.span)
            self.started_ns = self.now_ns()
            self.approval_id, self.notified = self._host.approval_id, self._host.notified
            return
        if gate is None:
            admission.admit(self)
        # Read now, since the tool may change its arguments.
        if self.run:
            self.arguments_digest = digest(self.arguments, digest_key(self.run.store))
        if settings.content_on_spans:
            self.capture(attr.TOOL_ARGUMENTS, self.arguments)
        self.open()

    def _refused(self, error: BaseException) -> None:
        if self._host:
            self._host.swallowed = error
            self._host.billable = False  # it never ran, so it does not count
        if self.resumption:
            self.resumption.tools_at_work.discard(self)

    def enter(self) -> None:
        if self._host is None:
            Call.enter(self)

    def _ends_on_disk(self, error: BaseException | None) -> bool:
        return self._gate is not None or self._recording is not None

    def finish(self, error: BaseException | None = None, result: Any = NO_RESULT) -> None:
        if self.dispatched and (self.swallowed or self.error_type):
            result = NO_RESULT  # or it would be replayed as a success
        gate, self._gate = self._gate, None
        try:
            if gate and error is None and result is not NO_RESULT:
                with contained("keeping an approved call's result"):
                    gate.keep(result, deferred=self.deferred)
            Call.finish(self, self.swallowed or error, result)
        finally:
            self.swallowed = None
            try:
                if gate:
                    gate.close()
                if self._own_run and self._own_run is self.parent:
                    self._own_run.finish(error, result)
            finally:
                if self.resumption:
                    self.resumption.tools_at_work.discard(self)

    def recover(self, error: BaseException) -> None:
        super().recover(error)
        if self._own_run:
            self._own_run.recover(error)

    def _end(self, error: BaseException | None, result: Any) -> None:
        if self._host:
            self._host.swallowed = error
            return
        self._set_status(error)
        if result is not NO_RESULT and self.status is COMPLETED:
            try:
                if self.run:
                    self.result_digest = digest(result, digest_key(self.run.store))
                if settings.content_on_spans:
                    self.capture(attr.TOOL_RESULT, result)
            except Exception as fault:
                report("recording a tool's result", fault)
        pipeline.process(self)
        if self.observed and not self.replayed:
            admission.count_ungated(self)
        self._close_span(error)
