"""What tests need that the public API does not give: limits, faults and the store's tables.

Tests name these by what they are, so that moving or renaming one changes only this file.
"""

import gc
from pkgutil import resolve_name

from wakeline._runtime import faults
from wakeline.store import active

LIMITS = {
    "export_backoff": "wakeline.otlp.exporter.FIRST_BACKOFF",
    "export_batch_bytes": "wakeline.otlp.span_queue.MAX_BATCH_BYTES",
    "export_delay": "wakeline.otlp.exporter.DELAY",
    "export_memory": "wakeline.otlp.pending.MAX_MEMORY",
    "export_spill_at": "wakeline.otlp.pending.SPILL_AT",
    "outbox_bytes": "wakeline.store.outbox.MAX_BYTES",
    "outbox_look_every": "wakeline.otlp.pending.LOOK_EVERY",
    "shutdown_seconds": "wakeline.setup.session.SHUTDOWN_SECONDS",
    "waiting_log_entries": "wakeline._runtime.backlog.MAX_WAITING",
    "waiting_measurements": "wakeline.pipeline.instruments.MAX_WAITING",
    "stream_characters": "wakeline.events.feed.MAX_CHARACTERS",
    "stream_events": "wakeline.events.feed.MAX_EVENTS",
    "stream_join_after": "wakeline.events.feed.JOIN_AFTER",
    "trace_characters": "wakeline.pipeline.kept_traces.MAX_CHARACTERS",
    "trace_spans": "wakeline.pipeline.kept_traces.MAX_SPANS",
    "history_expires_after": "wakeline.pipeline.history.EXPIRES_AFTER",
    "history_fresh_for": "wakeline.pipeline.history.FRESH_FOR",
    "history_patience": "wakeline.pipeline.history.PATIENCE",
    "scored_runs_of_agent": "wakeline.store.score_tables.RUNS_OF_AGENT",
    "cleanup_families_per_step": "wakeline.store.retention.FAMILIES_PER_STEP",
    "cleanup_spans_per_step": "wakeline.store.retention.SPANS_PER_STEP",
    "store_upkeep_every": "wakeline.store.store.UPKEEP_EVERY",
    "search_batch": "wakeline.reports.search.PAGE",
    "search_seconds": "wakeline.reports.search.SEARCH_SECONDS",
    "span_delay": "wakeline.otlp.span_queue.DELAY",
    "speech_seconds": "wakeline.integrations.wire.sockets.SPEECH_SECONDS",
    "poll_seconds": "wakeline.gates.polling.POLL_SECONDS",
    "expiry_head_start": "wakeline.gates.expiries.HEAD_START_SECONDS",
    "continuation_lease": "wakeline.gates.continuations.LEASE_SECONDS",
    "continuation_retries": "wakeline.gates.continuations.RETRY_AFTER",
    "webhook_retries": "wakeline.gates.webhooks.RETRY_AFTER",
    "finaliser_patience": "wakeline._runtime.lost_interrupts.PATIENCE",
    "lease_heartbeat": "wakeline.ledger.journal.HEARTBEAT",
    "postgres_silent_for": "wakeline.store.postgres.SILENT_FOR",
}

# Where a test injects a fault, or counts work that has no result to look at.
PARTS = {
    "settings": "wakeline._runtime.settings.settings",
    "send an event": "wakeline.pipeline.subscribers.send",
    "write a diagnostic": "wakeline._runtime.diagnostics.Module.write",
    "read a reply": "wakeline.integrations.models.exchange.fields",
    "runs in a page of the command": "wakeline.cli.search_commands.PAGE",
    "read runs' figures": "wakeline.store.stats_queries.figures",
    "a run's figures": "wakeline.store.stats_queries.RunFigures",
    "read scores": "wakeline.store.score_tables.latest",
    "write scores": "wakeline.store.score_tables.put",
    "history's queue module": "wakeline.pipeline.history.queue",
    "make a span's row": "wakeline.otlp.span_queue.span_row",
    "lease a delivery": "wakeline.store.deliveries.lease",
    "back up a file": "wakeline.ledger.backups.Backups.add",
    "copy to the backups": "wakeline.ledger.backups.copy_and_hash",
    "list a folder": "wakeline.ledger.scan._list",
    "read a file's state": "wakeline.ledger.scan.read_state",
    "restore a file": "wakeline.ledger.restore.write_state",
    "apply a rollback's steps": "wakeline.ledger.rollbacks.apply_steps",
    "a file's signature": "wakeline.ledger.scan._SIGNATURE",
    "the /proc folder": "wakeline.ledger.open_files._PROC",
    "LangChain's arguments": "wakeline.integrations.langchain.base_tool.ToolRun._visible",
}


def limit(name):
    return resolve_name(LIMITS[name])


def set_limits(monkeypatch, **values):
    for name, value in values.items():
        monkeypatch.setattr(LIMITS[name], value)
    if "scored_runs_of_agent" in values:  # cached selections hold it, from and for other tests
        for name in "of_agent", "confirmed_of":
            path = f"wakeline.store.score_tables.{name}"
            monkeypatch.setattr(path, resolve_name(path).__wrapped__)


def part(name):
    return resolve_name(PARTS[name])


def replace(monkeypatch, name, value):
    monkeypatch.setattr(PARTS[name], value)


def spy(monkeypatch, name, see):
    """Call `see` with the arguments of each call of a part, and then the part."""
    _spy(monkeypatch, PARTS[name], see)


def spy_on_event_data(monkeypatch, see):
    """Call `see` with the name of each function that builds the data of an event."""
    for name in ("whose", "run", "step", "step_start", "model", "tool", "tool_start"):
        _spy(monkeypatch, f"wakeline.pipeline.event_data.{name}", lambda *_, n=name, **__: see(n))


def _spy(monkeypatch, path, see):
    real = resolve_name(path)

    def seen(*args, **kwargs):
        see(*args, **kwargs)
        return real(*args, **kwargs)

    monkeypatch.setattr(path, seen)


# Faults and losses


def drops():
    """How many spans, events and so on this process has lost, by what they were."""
    return faults.drops


def count_drop(what, cause, count):
    faults.count_drop(what, cause, count)


def contained_errors():
    return [error for _, error in faults.contained_errors]


# What the process holds


def watch_spans(see):
    """Call `see` with each span that ends. Returns the function that stops it."""
    watchers = resolve_name("wakeline.pipeline.kept_traces.watchers")
    watchers.append(watch := lambda span, _: see(span))
    return lambda: watchers.remove(watch)


def kept_traces():
    kept = resolve_name("wakeline.pipeline.kept_traces._Kept")
    return [each for each in gc.get_objects() if type(each) is kept]


def live_runs():
    return resolve_name("wakeline.pipeline.records.live")


def count_call_records():
    """How many are in memory."""
    record = resolve_name("wakeline.pipeline.records.CallRecord")
    gc.collect()
    return sum(issubclass(type(each), record) for each in gc.get_objects())


def expire_history():
    """Age each agent's cached history, as if nobody had asked for it in a long time."""
    history = resolve_name("wakeline.pipeline.history.history_of")(store())
    for window in history._windows.values():
        window.asked_at -= limit("history_expires_after") + 1
        window.is_awaited = False


# The store


def store():
    """The one in use."""
    return active.require()


def close_store():
    """Close it and forget which it was, as the end of a process does."""
    active.reset()


def query(sql, *params):
    with store().reading() as tx:
        return tx.query(sql, params)


def execute(sql, *params):
    with store().transaction() as tx:
        tx.execute(sql, params)


def forget_entry_points():
    """So that a package which a test installs is found, and one which it removes is not."""
    from wakeline.integrations import registry

    registry._known.cache_clear()
    registry._hooked.intersection_update(each.name for each in registry.INTEGRATIONS)
