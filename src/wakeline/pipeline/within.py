"""For functions that only make sense inside a run."""

from wakeline.pipeline import scope
from wakeline.pipeline.records import LiveRun
from wakeline.schema.errors import WakelineError
from wakeline.store import Store, active


def enclosing_run(caller: str) -> LiveRun:
    execution = scope.current()
    if execution is None or execution.run is None:
        raise WakelineError(f"{caller} needs a run: call it inside an agent or a workflow")
    return execution.run


def store_of(run: LiveRun) -> Store:
    """Where the run's control state goes. Raises `StoreError` when the store is off."""
    return run.store or active.require()
