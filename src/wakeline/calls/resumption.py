"""The run of a framework that saves its own state, and can pause and resume by itself."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from opentelemetry.trace import Span

from wakeline import content
from wakeline._runtime.faults import contained, warn_once
from wakeline.calls.call import Call
from wakeline.calls.run_call import RunCall
from wakeline.events import loops
from wakeline.gates import lifecycle
from wakeline.pipeline.records import CallRecord
from wakeline.schema.enums import Kind, RunStatus
from wakeline.schema.errors import InvalidTransition, StoreError
from wakeline.store import Store, active, bookmarks
from wakeline.store import oversight_tables as stored
from wakeline.store import run_table as stored_runs
from wakeline.store.bookmarks import Bookmark

INTERRUPTED = (RunStatus.BLOCKED, "interrupted")
POLL_SECONDS = 0.01


class ResumableRun(RunCall):
    """`bookmark` is whatever names the framework's saved state, such as a thread's id.

    A call that is `resuming` from a bookmark continues the run that left it, in any process.
    """

    def __init__(
        self,
        kind: Kind,
        name: str,
        *,
        bookmark: object = None,
        resuming: bool = False,
        arguments: Mapping[str, Any] | None = None,
        parent: CallRecord | None = None,
        span: Span | None = None,
    ) -> None:
        super().__init__(kind, name, arguments=arguments, framework=True, parent=parent, span=span)
        self.bookmark, self.resuming = bookmark, resuming
        self.tools_at_work: set[CallRecord] = set()
        self._found: Bookmark | None = None
        self._continues: str | None = None  # the id of the outermost run to continue
        self._held = False  # someone paused or aborted the run that was found

    def begin(self) -> None:
        if self._has_to_look():
            self._look_up()
        super().begin()
        self._carry_on()

    async def begin_async(self) -> None:
        if self._has_to_look():
            await loops.in_thread(self._look_up)
        await super().begin_async()
        self._carry_on()

    def enter(self) -> None:
        Call.enter(self)  # also when it has joined a run, so that `around` finds it

    async def let_tools_finish(self, waiter: CallRecord) -> None:
        """A framework cancels its other tools when one raises, and would lose an approved one."""
        if not any(each in self.tools_at_work for each in waiter.outwards()):
            while self.tools_at_work:
                await loops.current().sleep(POLL_SECONDS)

    def _has_to_look(self) -> bool:
        self.place()
        return self.resuming and self.bookmark is not None

    def _look_up(self) -> None:
        store = self.run.store if self.run else active.current()
        if store is None:
            return
        earlier = None
        with suppress(StoreError):
            digest = self._digest(store, self.bookmark)
            with store.reading() as tx:
                if found := bookmarks.get(tx, digest):
                    self._held = bool(stored.signals(tx, [found.run_id]))
                    self._found, earlier = found, stored_runs.get(tx, found.run_id)
        if earlier is None:
            return
        if self.run is None:
            self._continues = None if self.labels.next_run_id else earlier.id
        elif earlier.id != self.run.root.id and earlier.status == RunStatus.BLOCKED:
            message = (
                "%s is resuming inside a new run, so its earlier run stays blocked. To continue"
                " that run, put wakeline.context(run_id=...) with one id around both calls."
            )
            warn_once(("resuming", self.name), message, self.name)

    def _digest(self, store: Store, name: object) -> str:
        return content.digest([self.name, name], store.lasting_key())

    def _create(self) -> None:
        if self._continues is not None:
            labels = self.labels
            self.labels = labels._replace(next_run_id=[self._continues])
            try:
                super()._create()
            except (InvalidTransition, StoreError):
                if self._held:
                    raise
                self.labels = labels  # it is over, or in other hands, so this is a new run
            else:
                return
        if self.resuming and self.run is not None:
            lifecycle.skip_to_unfinished(self.run, self.name)
        super()._create()

    def _carry_on(self) -> None:
        run = self.run
        if self._found and self._found.run_id == run.root.id:
            with run.lock:
                for each in run.lineage:
                    each.passed.update(self._found.passed)
        if self.resuming:
            self._tell_enclosing_code(None)
        self._leave_bookmark()  # now, since the process may die

    def _conclude(self, error: BaseException | None, result: Any) -> None:
        if error is not None and not isinstance(error, GeneratorExit):
            self.ending = None
        with contained("leaving a bookmark"):
            self._leave_bookmark()
        super()._conclude(error, result)
        if self.ending == INTERRUPTED:
            with contained("blocking a run"):
                self._tell_enclosing_code(self.ending)
        if self._host is None and self.run.parent and self.run.status is RunStatus.BLOCKED:
            lifecycle.keep_unfinished(self.run)

    def _leave_bookmark(self) -> None:
        root = self.run.root
        if (name := self.bookmark) is not None and (store := root.store):
            with root.lock:
                bookmark = Bookmark(root.id, tuple(root.passed))
            # A run that blocks writes all that is queued before it returns.
            store.later(lambda tx: bookmarks.put(tx, self._digest(store, name), bookmark))

    def _tell_enclosing_code(self, ending: tuple[RunStatus, str] | None) -> None:
        """Decorated code that returns while the framework is paused is blocked with it."""
        for each in self.parent.outwards() if self.parent else ():
            if isinstance(each, ResumableRun):
                break
            if isinstance(each, RunCall):
                each._guest_ending = ending


def around(execution: CallRecord | None) -> ResumableRun | None:
    """The innermost framework run that `execution` is, or is part of."""
    enclosing = execution.outwards() if execution else ()
    return next((each for each in enclosing if isinstance(each, ResumableRun)), None)
