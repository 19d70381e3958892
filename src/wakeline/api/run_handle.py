"""What a `with` block gives its own code: the view of a run, a model call and the like."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from wakeline._runtime.faults import contained
from wakeline._runtime.settings import settings
from wakeline.calls.call import Call
from wakeline.calls.model_call import ModelCall
from wakeline.pipeline import kept_traces, run_scores, scope
from wakeline.pipeline.records import LiveRun
from wakeline.schema import attributes as attr
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.limits import amount
from wakeline.schema.rows import Tokens
from wakeline.store.oversight_tables import checkpoint_record

if TYPE_CHECKING:
    from wakeline.reports.trace import Trace
    from wakeline.schema.oversight import Checkpoint


class Run:
    """What `with wakeline.agent(...) as run` and `current_run()` give."""

    __slots__ = ("_run",)

    def __init__(self, run: LiveRun) -> None:
        self._run = run

    @property
    def id(self) -> str:
        """What `inspect`, `record_outcome` and the commands take."""
        return self._run.id

    @property
    def trace(self) -> "Trace":
        """All that the run has done so far."""
        if self._run.store is None:
            return kept_traces.trace_of(self._run)
        from wakeline.reports.reading import get_trace

        return get_trace(self.id)

    @property
    def latest_checkpoint(self) -> "Checkpoint | None":
        """The last `checkpoint()`, also from an earlier attempt at this run."""
        return checkpoint_record(self._run.checkpoint)

    def progress(self, fraction: float) -> None:
        """Say how much of the job is done, from 0 to 1, so that risk can judge the pace."""
        run = self._run
        amount("progress()", fraction, most=1)
        run_scores.progressed(run, fraction, run.call.now_ns())
        run.save()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"Run(id={self.id!r}, agent={self._run.agent!r})"


def current_run() -> Run | None:
    """The innermost run that encloses the caller, or None outside any."""
    execution = scope.current()
    return Run(execution.run) if execution and execution.run else None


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
        """Report the call's tokens.

        `input` includes `cache_read` and `cache_write`, and `output` includes `reasoning`.
        """
        given = Tokens(input, output, cache_read, cache_write, reasoning)
        tokens = Tokens._make(
            None if count is None else int(amount(f"usage({name}=)", count, whole=True))
            for name, count in given._asdict().items()
        )
        if input is not None and (cache_read or 0) + (cache_write or 0) > input:
            raise ConfigurationError("usage(input=) must include the cached tokens")
        self._call.tokens = None if input is None and output is None else tokens

    def messages(self, input: object = None, output: object = None) -> None:
        """Record what the model was sent and what it answered, if content is on.

        Each is a string, a message such as `{"role": "user", "content": "Hi"}`, or a list of them.
        """
        if not (settings.content_on_spans or settings.content_in_events):
            return
        from wakeline.content.given_messages import messages_of

        with contained("recording a model's messages"):
            if input is not None:
                self._call.capture(attr.INPUT_MESSAGES, messages_of(input, "user"))
            if output is not None:
                answers = messages_of(output, "assistant")
                for answer in answers:
                    asks = any(part["type"] == "tool_call" for part in answer["parts"])
                    answer.setdefault("finish_reason", "tool_call" if asks else "stop")
                self._call.capture(attr.OUTPUT_MESSAGES, answers)


class Retrieval:
    """What `with wakeline.retrieval(...) as call` gives."""

    __slots__ = ("_call",)

    def __init__(self, call: Call) -> None:
        self._call = call

    def documents(self, found: Sequence[object]) -> None:
        """Report what was found: strings, or dicts with `id`, `score`, `content` and the like.

        Their number is always recorded, and they themselves if content is on.
        """
        if isinstance(found, str | bytes) or not isinstance(found, Sequence):
            raise ConfigurationError(f"documents() takes a list, not {type(found).__name__}")
        from wakeline.calls.retrievals import record_documents

        record_documents(self._call, found)


class Check:
    """What `with wakeline.guardrail(...) as check` gives."""

    __slots__ = ("_call",)

    def __init__(self, call: Call) -> None:
        self._call = call

    def trigger(self, reason: str | None = None) -> None:
        """Record that the check found a problem. `reason` is a label, and is always recorded."""
        self._call.trigger(reason)
