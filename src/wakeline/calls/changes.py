"""A call whose changes go to the ledger."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from wakeline.calls.call import NO_RESULT, Call
from wakeline.events import loops

if TYPE_CHECKING:
    from wakeline.ledger.declarations import Plan
    from wakeline.ledger.watching import Recording


class LedgeredCall(Call):
    """The ledger scans folders and writes to disk, so async callers do that on a thread."""

    plan: "Plan | None" = None
    framework = False
    arguments: Mapping[str, Any] = {}
    _recording: "Recording | None" = None

    def start_recording(self) -> None:
        """Call this once the span is open. If the ledger refuses, the call fails unrun."""
        inherited = self._watched_around()
        if inherited and self.framework and loops.running():
            inherited = ()  # a hook may not hold up the loop, and the run's own watch sees all
        if inherited or self.plan is not None:
            from wakeline.ledger.declarations import Plan

            try:
                self._recording = (self.plan or Plan()).open(self, inherited)
            except BaseException as error:
                self.finish(error)
                raise

    async def start_recording_async(self) -> None:
        if self.plan is None and not self._watched_around():
            return
        await loops.in_thread(self.start_recording, undo=self.finish)

    def _watched_around(self) -> tuple[Any, ...]:
        run = self.run
        if run is not None and run.call is self:
            run = run.parent
        return () if run is None or self.replayed else run.watched

    def finish(self, error: BaseException | None = None, result: Any = NO_RESULT) -> None:
        recording, self._recording = self._recording, None
        try:
            if recording is not None:
                recording.close(error)
        finally:
            super().finish(error, result)

    async def finish_async(
        self, error: BaseException | None = None, result: Any = NO_RESULT
    ) -> None:
        # A coroutine that is being closed may not await.
        if self.ends_on_disk and not isinstance(error, GeneratorExit):
            await loops.clean_up_in_thread(partial(self.finish, error, result))
        else:
            self.finish(error, result)

    @property
    def ends_on_disk(self) -> bool:
        return self._recording is not None
