"""The span of an agent or a workflow, and so one attempt at a run."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from opentelemetry import context, trace
from opentelemetry.trace import Link, Span, SpanContext

from wakeline._runtime.faults import contained, report
from wakeline._runtime.settings import settings
from wakeline.calls import exceptions, filed_policies, finalisers, foreign
from wakeline.calls.call import NO_RESULT, Call
from wakeline.events import loops
from wakeline.gates import admission, lifecycle
from wakeline.pipeline import publish
from wakeline.pipeline.records import CallRecord, LiveRun, live
from wakeline.pipeline.steps import pipeline
from wakeline.pipeline.traits import Meaning
from wakeline.schema import attributes as attr
from wakeline.schema.enums import COMPLETED, FAILED, ExecutionStatus, Kind, RunStatus
from wakeline.schema.errors import ApprovalDenied, RunStopped
from wakeline.schema.limits import Budget, Expect

if TYPE_CHECKING:
    from wakeline.calls.resumption import Resumption
    from wakeline.content.yielded import Yielded
    from wakeline.ledger.declarations import Plan

INTERRUPTED = (RunStatus.BLOCKED, "interrupted")
_EXCEEDED = ("budget_exceeded", "limit_exceeded")

_SPAN_STATUS = {
    RunStatus.COMPLETED: COMPLETED,
    RunStatus.PENDING_COMMIT: COMPLETED,
    RunStatus.FAILED: FAILED,
}


class RunCall(Call):
    """A framework's integration sets `framework`.

    Directly inside a run of the same name, such a call joins that run and adds nothing. That is
    how a framework's agent gets a budget. A framework that saves its own state, and can pause and
    resume by itself, also gives a `resumption`.
    """

    run: LiveRun
    _host: "RunCall | None" = None
    _stale: CallRecord | None = None  # what was current, though its outermost run had ended
    _guest_ending: tuple[RunStatus, str] | None = None
    _yielded: "Yielded | None" = None
    response: tuple[Callable[[], object], int] | None = None  # for `returned_work`
    # A framework that pauses, or fails, without raising says so here before `finish`.
    ending: tuple[RunStatus, str] | None = None

    def __init__(
        self,
        kind: Kind,
        name: str,
        *,
        budget: Budget | None = None,
        expect: Expect | None = None,
        manual_commit: bool = False,
        plan: "Plan | None" = None,
        arguments: Mapping[str, Any] | None = None,
        framework: bool = False,
        resumption: "Resumption | None" = None,
        parent: CallRecord | None = None,
        span: Span | None = None,
    ) -> None:
        Call.__init__(self, kind, name, parent=parent, span=span)
        self.budget, self.expect, self.plan = budget, expect, plan
        self.manual_commit, self.framework = manual_commit, framework
        self.resumption = resumption
        if arguments:
            self.capture(attr.RUN_INPUT, arguments)

    def place_under(self, parent: CallRecord | None) -> None:
        # Servers reuse a finished request's context for the next one on its connection.
        ended_ns = parent.run.root.call.ended_ns if parent and parent.run else 0
        # Someone else's span may be recognised as a run only long after it began.
        if ended_ns and ended_ns <= (getattr(self.span, "start_time", None) or ended_ns):
            self._stale, parent = parent, None
        Call.place_under(self, parent)

    def label(self, *, conversation_id: str | None, user_id: str | None) -> None:
        """Fill in, from what a framework knows, the labels that `context` has not given."""
        self.place()
        self.labels = self.labels._replace(
            conversation_id=self.labels.conversation_id or conversation_id,
            user_id=self.labels.user_id or user_id,
        )

    def begin(self) -> None:
        self.place()
        resumption = self.resumption
        if resumption and resumption.has_to_look:
            resumption.look_up(self)
        self._admit()
        if not self._join():
            self._create()
            self._open()
            if stop := self._inherited_stop():
                self.finish(stop)
                raise stop
            self._start_recording()
        if resumption:
            self._carry_on(resumption)

    async def begin_async(self) -> None:
        self.place()
        resumption = self.resumption
        if resumption and resumption.has_to_look:
            await loops.in_thread(partial(resumption.look_up, self))
        if not self.observed:
            await admission.prepare(self, despite_approvals=True)
        self._admit()
        if not self._join():
            if (self.labels.next_run_id or self.labels.parent_run_id) and self.run is None:
                await loops.in_thread(self._create, undo=self._hand_back)  # it waits for the store
            else:
                self._create()
            self._open()
            if stop := self._inherited_stop():
                await self.finish_async(stop)
                raise stop
            await self._open_store()
            await self._start_recording_async()
        if resumption:
            self._carry_on(resumption)

    async def _open_store(self) -> None:
        """Without `instrument()`, the first digest of a tool's arguments would wait for that."""
        store = None if settings.instrumented else self.run.store
        if store and not store.engine.key_is_stored and loops.running():
            try:
                await loops.in_thread(lambda: store.key)
            except BaseException as error:
                self.finish(error)
                raise

    def _admit(self) -> None:
        # A sibling of a blocked child may reach a call that is approved, or needs its own request.
        if not self.observed:
            admission.admit(self, count=False, despite_approvals=True)

    def _inherited_stop(self) -> RunStopped | None:
        """Ask the gates again, now that a parent in another service has had its say."""
        if self.run.knows_parent:
            try:
                self._admit()
            except RunStopped as stop:
                return stop
        return None

    def _join(self) -> bool:
        host = self.parent
        if not (self.framework and isinstance(host, RunCall) and host.name == self.name):
            return False
        if host.ended_ns:
            return False
        if self.adopted:
            foreign.hide(self.span)
        self._host = host = host._host or host
        self.use_span(host.span)
        self.started_ns, host._guest_ending = self.now_ns(), None
        return True

    def _carry_on(self, resumption: "Resumption") -> None:
        if resumption.resuming:
            resumption.restore(self.run)
            self._tell_enclosing_code(None)
        resumption.leave_bookmark(self.name, self.run)  # now, since the process may die

    def _tell_enclosing_code(self, ending: tuple[RunStatus, str] | None) -> None:
        """Decorated code that returns while the framework is paused is blocked with it."""
        for each in self.parent.outwards() if self.parent else ():
            if isinstance(each, RunCall):
                if each.resumption:
                    break
                each._guest_ending = ending

    def _tell_enclosing_tools(self, stop: RunStopped) -> None:
        """A tool that runs an agent may turn its stop into a message for the model."""
        owner = resumable_around(self.parent)
        if self.parent and owner and (turn := owner.resumption):
            for each in self.parent.outwards():
                if each in turn.tools_at_work:
                    turn.inner_stops[each] = stop

    def enter(self) -> None:
        # `resumable_around` has to find a call that has joined a run, too.
        if self._host is None or self.resumption:
            Call.enter(self)

    def item_reader(self) -> Callable[[Any], None] | None:
        if self.framework or not (settings.content_on_spans and self.is_recorded):
            return None  # a framework yields its events, and says itself what the answer is
        from wakeline.content.yielded import Yielded

        self._yielded = Yielded()
        return self._yielded.add

    def _create(self) -> None:
        if not (self.resumption and self.resumption.continue_run(self, self._create_run)):
            self._create_run()

    def _create_run(self) -> None:
        self.started_ns = self.started_ns or self.now_ns()
        if settings.policy:
            self.budget = filed_policies.stricter_budget(settings.policy, self.name, self.budget)
        self.run = lifecycle.create(self, self.budget, self.expect)

    def _hand_back(self, _: BaseException) -> None:
        """The run was claimed for a caller that has gone. Leave it ready to be continued."""
        self.ending = (RunStatus.FAILED, "cancelled")
        self._open()
        self.finish()

    def _open(self) -> None:
        links = []
        if earlier := self.run.earlier_span:
            links = [Link(SpanContext(int(earlier[0], 16), int(earlier[1], 16), is_remote=True))]
        stale, self._stale = self._stale, None
        current = trace.get_current_span().get_span_context() if stale else None
        if stale and any(each.context is current for each in stale.outwards()):
            outer = context.get_current()
            try:
                context.attach(trace.set_span_in_context(trace.INVALID_SPAN))
                self.open(links)
            finally:
                context.attach(outer)  # `detach` would swallow an interrupt
        else:
            self.open(links)

    def _publish_start(self) -> None:
        try:
            lifecycle.start(self.run)
        except Exception as fault:
            report("starting a run", fault)

    def _ends_on_disk(self, error: BaseException | None) -> bool:
        """A run that will wait for a person is stored before its call returns."""
        # A framework's interrupt blocks the run too, as does cancelling a continued one.
        stopped = error is not None and exceptions.status_of(error) is ExecutionStatus.STOPPED
        if (stopped or (error is not None and self.run.attempt > 1)) and loops.running():
            return True
        may_wait = self.manual_commit or self.run.stops or self.ending or self._guest_ending
        return bool(may_wait and self._host is None) or self._recording is not None

    def _finish_interrupted(self, error: BaseException) -> None:
        run = self.run
        if not run or run.call is not self:  # until it has made its run, this is the one around it
            return
        if run.announced is None and not self.ended_ns:
            lifecycle.start(run)
        self.finish(error)
        self.ended_ns = self.ended_ns or self.now_ns()
        if run.status is RunStatus.RUNNING:
            if exceptions.status_of(error) is ExecutionStatus.CANCELLED:
                status, reason = RunStatus.ABORTED, "cancelled"
            else:
                status, reason = RunStatus.FAILED, exceptions.type_name(error)
            lifecycle.end(run, status, reason, manual_commit=False)
            pipeline.process(self)
        if live.get(run.id) is run:
            del live[run.id]
        run.save()
        publish.run_status(run)

    def surface(self, error: BaseException) -> None:
        stop = exceptions.stop_behind(error, self.run)
        if stop is not None and stop is not error:
            raise stop from None

    def _end(self, error: BaseException | None, result: Any) -> None:
        if self.run.stops:
            self.run.root.was_stopped = True
            if error is not None and (stop := exceptions.stop_behind(error, self.run)):
                self._tell_enclosing_tools(stop)
        if resumption := self.resumption:
            if error is not None and not isinstance(error, GeneratorExit):
                self.ending = None
            with contained("leaving a bookmark"):
                resumption.leave_bookmark(self.name, self.run)
        if self._host is None:
            self._set_status(error)
            try:
                self._end_run(error, result)
                pipeline.process(self)
            except Exception as fault:
                report("recording a call", fault)
            self._close_span(error)
        elif error is None or exceptions.status_of(error) is COMPLETED:
            self._host._guest_ending = self.ending or self._host._guest_ending
        if resumption:
            if self.ending == INTERRUPTED:
                with contained("blocking a run"):
                    self._tell_enclosing_code(self.ending)
            if self._host is None and self.run.parent and self.run.status is RunStatus.BLOCKED:
                lifecycle.keep_unfinished(self.run)

    def _end_run(self, error: BaseException | None, result: Any) -> None:
        if finalisers.postponed:
            finalisers.catch_up()
        run = self.run
        while run.before_end:
            run.before_end.pop()()
        if run.totals.model_calls > run.totals.ended_calls:
            for end in finalisers.at_run_end:
                with contained("ending a run's streams"):
                    end(run)
        status, reason = self.ending or self._ending_after(error)
        lifecycle.end(run, status, reason, manual_commit=self.manual_commit)
        if self.status is not ExecutionStatus.CANCELLED or run.status is RunStatus.FAILED:
            self.status = _SPAN_STATUS.get(run.status, ExecutionStatus.STOPPED)
        if self.status is FAILED and not self.error_type:
            self.error_type = "BudgetExceeded" if run.reason in _EXCEEDED else run.reason
        if self._yielded:
            result, self._yielded = self._yielded.value(), None
        if result is not NO_RESULT and settings.content_on_spans and self.is_recorded:
            self.capture(attr.RUN_OUTPUT, result)

    def _ending_after(self, error: BaseException | None) -> tuple[RunStatus, str | None]:
        if self.status is COMPLETED:
            return self._guest_ending or (RunStatus.COMPLETED, None)
        if error is None:
            return RunStatus.FAILED, self.error_type
        if self.status is ExecutionStatus.CANCELLED:
            return RunStatus.ABORTED, "cancelled"
        if stop := exceptions.stop_behind(error, self.run):
            return lifecycle.status_for(stop)
        if isinstance(error, ApprovalDenied):
            return RunStatus.FAILED, "approval_denied"
        if exceptions.meaning_of(error) is Meaning.GUARDRAIL:
            return RunStatus.ABORTED, "guardrail_triggered"
        if self.status is ExecutionStatus.STOPPED:
            return INTERRUPTED
        return RunStatus.FAILED, self.error_type


def resumable_around(call: CallRecord | None) -> RunCall | None:
    """The innermost run with a `resumption` that `call` is, or is part of."""
    enclosing = call.outwards() if call else ()
    return next((each for each in enclosing if isinstance(each, RunCall) and each.resumption), None)
