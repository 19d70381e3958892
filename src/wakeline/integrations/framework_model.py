"""A request to a model, for frameworks whose models are wrapped where they are called."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from typing import Any

from wakeline._runtime.faults import contained
from wakeline.calls import wrappers
from wakeline.calls.reported_model import ReportedModelCall
from wakeline.integrations.guarded import Step
from wakeline.schema.enums import ExecutionStatus


class FrameworkModel(ReportedModelCall):
    """A subclass reads the framework's reply, if no patched client has brought it."""

    def read_chunk(self, chunk: Any) -> None:
        raise NotImplementedError

    def read_reply(self, result: Any) -> None:
        """Called at the end of a stream too, with `NO_RESULT`."""
        raise NotImplementedError

    def invoke(self, step: Step) -> Any:
        return wrappers.traced_function(step, lambda *_: self)()

    def invoke_async(self, step: Step) -> Any:
        return wrappers.awaited_as(self, step)

    def stream(self, step: Step) -> Any:
        return wrappers.traced_generator(self._follow, lambda *_: self)(step())

    def stream_async(self, step: Step) -> Any:
        return wrappers.traced_async_generator(self._follow_async, lambda *_: self)(step())

    def _follow(self, chunks: Any) -> Iterator[Any]:
        with closing(chunks):
            for chunk in chunks:
                self._take(chunk)
                yield chunk

    async def _follow_async(self, chunks: Any) -> AsyncIterator[Any]:
        try:
            async for chunk in chunks:
                self._take(chunk)
                yield chunk
        finally:
            if close := getattr(chunks, "aclose", None):
                await close()

    def _is_served(self) -> bool:
        return any(each.status is not ExecutionStatus.FAILED for each in self._inner)

    def _take(self, chunk: Any) -> None:
        if not self._is_served():
            if self.first_chunk_seconds is None:
                self.first_chunk_seconds = (time.time_ns() - self.started_ns) / 1e9
            with contained("reading a framework's stream"):
                self.read_chunk(chunk)

    def is_billed_elsewhere(self, error: BaseException | None) -> bool:
        if isinstance(error, GeneratorExit) and not self._inner:
            return False  # the caller left a stream that had begun
        return super().is_billed_elsewhere(error)

    def _conclude(self, error: BaseException | None, result: Any) -> None:
        if not self._is_served():
            with contained("reading a framework's reply"):
                self.read_reply(result)
        super()._conclude(error, result)
