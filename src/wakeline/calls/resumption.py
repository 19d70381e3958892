"""Continue the run of a framework that saves its own state, and pauses and resumes by itself."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from wakeline._runtime.faults import warn_once
from wakeline.content import digests
from wakeline.events import loops
from wakeline.gates import lifecycle
from wakeline.pipeline.records import CallRecord, LiveRun
from wakeline.schema.enums import RunStatus
from wakeline.schema.errors import InvalidTransition, RunStopped, StoreError
from wakeline.store import Store, active, bookmarks
from wakeline.store import oversight_tables as stored
from wakeline.store import run_table as stored_runs
from wakeline.store.bookmarks import Bookmark

POLL_SECONDS = 0.01


class Resumption:
    """`bookmark` is whatever names the framework's saved state, such as a thread's id.

    A call that is `resuming` from a bookmark continues the run that left it, in any process.
    Give one to a `RunCall`, and set `bookmark` again when the framework pauses, if it changes.
    If it shows only later whether the framework resumes, give `may_resume`, and `restore` then.
    """

    def __init__(
        self, bookmark: object = None, *, resuming: bool = False, may_resume: bool = False
    ) -> None:
        self.bookmark, self.resuming, self._may_resume = bookmark, resuming, may_resume
        self.tools_at_work: set[CallRecord] = set()
        self.stopped_calls: set[str] = set()  # the ids of tool calls that a stop has left open
        self.inner_stops: dict[CallRecord, RunStopped] = {}  # of agents inside the tools at work
        # By id, for when their turn is stopped: each result, and whether its call was approved
        self.finished_calls: dict[str, tuple[Any, bool]] = {}
        # What the ungated ones gave, while the framework takes that turn again
        self.kept_results: dict[str, Any] = {}
        self._found: Bookmark | None = None
        self._continues: str | None = None  # the id of the outermost run to continue
        self._held = False  # someone paused or aborted the run that was found

    async def let_tools_finish(self, waiter: CallRecord) -> None:
        """A framework cancels its other tools when one raises, and would lose an approved one."""
        if not any(each in self.tools_at_work for each in waiter.outwards()):
            while self.tools_at_work:
                await loops.current().sleep(POLL_SECONDS)

    @property
    def has_to_look(self) -> bool:
        return (self.resuming or self._may_resume) and self.bookmark is not None

    def look_up(self, call: CallRecord) -> None:
        """Find the run that left the bookmark. `call` is placed, and has no run of its own."""
        store = call.run.store if call.run else active.current()
        if store is None:
            return
        earlier = None
        with suppress(StoreError):
            digest = _digest(store, call.name, self.bookmark)
            with store.reading() as tx:
                if found := bookmarks.get(tx, digest):
                    self._held = bool(stored.signals(tx, [found.run_id]))
                    self._found, earlier = found, stored_runs.get(tx, found.run_id)
        if earlier is None or not self.resuming:
            return
        if call.run is None:
            self._continues = None if call.labels.next_run_id else earlier.id
        elif earlier.id != call.run.root.id and earlier.status == RunStatus.BLOCKED:
            message = (
                "%s is resuming inside a new run, so its earlier run stays blocked. To continue"
                " that run, put wakeline.context(run_id=...) with one id around both calls."
            )
            warn_once(("resuming", call.name), message, call.name)

    def continue_run(self, call: CallRecord, create: Callable[[], None]) -> bool:
        """Have `create` continue the run that was found. False if `call` has yet to make one."""
        if self._continues is not None:
            labels = call.labels
            call.labels = labels._replace(next_run_id=[self._continues])
            try:
                create()
            except (InvalidTransition, StoreError):
                if self._held:
                    raise
                call.labels = labels  # it is over, or in other hands, so this is a new run
            else:
                return True
        if self.resuming and call.run is not None:
            lifecycle.skip_to_unfinished(call.run, call.name)
        return False

    def restore(self, run: LiveRun) -> None:
        """Note the approvals that the run had passed when it left the bookmark."""
        if self._found and self._found.run_id == run.root.id:
            with run.lock:
                for each in run.lineage:
                    each.passed.update(self._found.passed)

    def leave_bookmark(self, agent: str, run: LiveRun) -> None:
        root = run.root
        if (name := self.bookmark) is not None and (store := root.store):
            with root.lock:
                bookmark = Bookmark(root.id, tuple(root.passed))
            # A run that blocks writes all that is queued before it returns.
            store.later(lambda tx: bookmarks.put(tx, _digest(store, agent, name), bookmark))


def has_results(run: LiveRun, call_ids: Iterable[str]) -> None:
    """The framework goes on from a conversation in which these tool calls are answered."""
    with run.lock:
        run.root.answered = run.root.answered.union(call_ids)


def skips_completed_children(run: LiveRun) -> None:
    has_results(run, [run.id])


def _digest(store: Store, agent: str, bookmark: object) -> str:
    return digests.digest([agent, bookmark], store.lasting_key())
