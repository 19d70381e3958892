"""Checkpoints: the state that a continued run starts from."""

import json
import time
from concurrent.futures import Future
from functools import partial
from typing import Any

from wakeline.events import loops
from wakeline.pipeline import publish, scope
from wakeline.pipeline.records import LiveRun
from wakeline.pipeline.scope import enclosing_run
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.rows import CheckpointRow
from wakeline.store import oversight_tables as stored

MAX_STATE_BYTES = 32 * 1024 * 1024

# Each run's save that a thread is making. It may outlast a caller that was cancelled.
_saving: dict[LiveRun, Future[None]] = {}


def checkpoint(state: Any, *, name: str | None = None) -> None:
    """Save the current run's `state`, JSON or a pydantic model, before this call returns.

    A continued run finds it in `current_run().latest_checkpoint`, with its `name`.
    """
    run = enclosing_run("checkpoint()")
    _save(run, _row(run, state, name))


async def checkpoint_async(state: Any, *, name: str | None = None) -> None:
    """As `checkpoint`. The state is read at once, so other tasks may go on to change it."""
    run = enclosing_run("checkpoint()")
    row = _row(run, state, name)
    while earlier := _saving.get(run):  # or it could overwrite this one
        await loops.until_done(earlier)
    _saving[run] = saving = loops.start_thread(partial(_save, run, row))
    saving.add_done_callback(lambda _: _saving.pop(run, None))
    await loops.until_done(saving)
    saving.result()


def _row(run: LiveRun, state: Any, name: str | None) -> CheckpointRow:
    text = _as_json(state)
    with run.lock:
        position = json.dumps({"passed": _passed(run), "children": run.children_by_name})
    return CheckpointRow(run.id, name and str(name), text, position, time.time_ns())


def _save(run: LiveRun, row: CheckpointRow) -> None:
    store = run.require_store()
    with store.transaction() as tx:
        run.persist(store, tx)
        stored.put_checkpoint(tx, row)
    run.checkpoint = row
    publish.occurred(run.call, "checkpoint.saved", {"name": row.name, "bytes": len(row.state)})


def _passed(run: LiveRun) -> list[str]:
    """The state cannot know the outcome of a call that another task or thread is still making."""
    here = scope.current()
    around = set(here.outwards() if here else ())
    return sorted(run.passed - {id_ for call, id_ in run.root.in_use.items() if call not in around})


def _as_json(state: Any) -> str:
    try:
        text = json.dumps(state, allow_nan=False, default=_model_as_data, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigurationError(
            f"checkpoint state is not JSON: {error}. Give plain data or a pydantic model"
        ) from None
    if len(text) > MAX_STATE_BYTES:
        raise ConfigurationError(
            f"checkpoint state is {len(text):,} bytes of JSON; the limit is {MAX_STATE_BYTES:,}. "
            "Keep large data in a file, and save its path"
        )
    return text


def _model_as_data(value: object) -> Any:
    from pydantic import BaseModel

    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"it holds a {type(value).__name__}")
