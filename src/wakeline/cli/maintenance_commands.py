"""`wakeline cleanup` and `wakeline export`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

import wakeline
from wakeline._runtime.faults import logger
from wakeline.cli.output import (
    NEGATIVE_ANSWER,
    Column,
    console,
    note,
    print_fields,
    print_json,
    print_table,
)
from wakeline.cli.shared_options import Json
from wakeline.otlp import exporter
from wakeline.otlp.endpoint import resolve
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.times import parse_duration
from wakeline.store import active, outbox

if TYPE_CHECKING:
    from wakeline.schema.maintenance import Cleanup

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count. Change nothing.")]


def cleanup(
    run_retention: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Remove runs that finished longer ago, such as 30d."),
    ] = None,
    content_retention: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Strip older prompts and results. The figures stay."),
    ] = None,
    evict_cache: Annotated[bool, typer.Option(help="Drop expired cache entries.")] = True,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Free space in the store. Nothing is pruned unless you give a retention."""
    from wakeline.setup.cleanup import parse_retention

    runs = parse_retention(run_retention, "--run-retention")
    content = parse_retention(content_retention, "--content-retention")
    with console(stderr=True).status("Cleaning up"):
        done = wakeline.cleanup(
            run_retention=runs, content_retention=content, evict_cache=evict_cache, dry_run=dry_run
        )
    if as_json:
        print_json(done)
    elif not (store := active.require()).engine.exists():
        note(f"There is no store at {store.location}.")
    else:
        _print_cleanup(store.location, done)
        if runs is None and content is None:
            note("To prune runs or their content, give --run-retention or --content-retention.")


def _print_cleanup(location: str, done: "Cleanup") -> None:
    from rich.filesize import decimal

    counts = [
        ("Runs removed", "Runs to remove", done.runs),
        ("Spans removed", "Spans to remove", done.spans),
        ("Spans stripped of content", "Spans to strip of content", done.stripped_spans),
        ("Backups removed", "Backups to remove", done.backups),
        ("Cache entries evicted", "Cache entries to evict", done.cache_entries),
    ]
    fields = [(plan if done.dry_run else past, f"{count:,}") for past, plan, count in counts]
    freed = [] if done.dry_run else [("Space freed", decimal(done.freed_bytes))]
    print_fields([("Store", location), *fields, *freed])
    if done.dry_run:
        note("A dry run: nothing was changed.")


def export(
    endpoint: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Send them here, whichever endpoint they were meant for."),
    ] = None,
    meant_for: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only those whose endpoint contains this.")
    ] = None,
    timeout: Annotated[
        str, typer.Option(metavar="TIME", help="Give up when nothing is taken for this long.")
    ] = "10s",
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Send the spans that no collector has taken yet. Exits 1 if any could not be sent."""
    if not (patience := parse_duration(timeout, "--timeout").total_seconds()):
        raise ConfigurationError("--timeout must be above 0")
    configured = found.traces if (found := resolve(endpoint)) else None
    if endpoint is not None and not (endpoint.strip() and configured):
        raise ConfigurationError("--endpoint is empty, or OTEL_TRACES_EXPORTER switches export off")
    store = active.require()
    with store.reading() as tx:
        queues = outbox.waiting(tx)
    wanted = (meant_for or "").strip().lower()
    results: list[dict[str, Any]] = []
    for queue in (queue for queue in queues if wanted in queue.label.lower()):
        destination = configured if endpoint else exporter.original_destination(queue, configured)
        if destination is None:
            sent = exporter.Resent(
                0, "set WAKELINE_ENDPOINT to its whole URL, with its own headers"
            )
        elif dry_run:
            sent = exporter.Resent(0, None)
        else:
            with _without_warnings(), console(stderr=True).status(f"Sending {queue.spans:,} spans"):
                sent = exporter.resend(store, queue, destination, patience)
        results.append(
            {"endpoint": queue.label, "waiting": queue.spans, "sent": sent[0], "problem": sent[1]}
        )
    if as_json:
        print_json(results)
    elif results:
        _print_export(results, dry_run)
    elif queues:
        others = ", ".join(queue.label for queue in queues)
        note(f"No endpoint contains {meant_for!r}. Spans are waiting for {others}.")
    else:
        note(f"No spans are waiting for a collector in {store.location}.")
    if any(result["problem"] for result in results):
        raise typer.Exit(NEGATIVE_ANSWER)


def _print_export(results: list[dict[str, Any]], dry_run: bool) -> None:
    columns = {"endpoint": Column("Meant for"), "waiting": Column("Waiting", right=True)}
    if not dry_run:
        columns["sent"] = Column("Sent", right=True)
    if any(result["problem"] for result in results):
        columns["problem"] = Column("Problem", wrap=True)
    print_table(list(columns.values()), ([each[key] for key in columns] for each in results))


@contextmanager
def _without_warnings() -> Iterator[None]:
    """They speak to a running program. The table says the same."""
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
