"""`wakeline cleanup` and `wakeline export`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

import wakeline
from wakeline.cli.options import Json
from wakeline.cli.output import (
    NEGATIVE_ANSWER,
    Column,
    console,
    note,
    print_fields,
    print_json,
    print_table,
    say,
)
from wakeline.diagnostics.faults import logger
from wakeline.export import backlog
from wakeline.export.endpoint import resolve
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
    runs, content = (
        None if typed is None else parse_duration(typed, flag)
        for flag, typed in (
            ("--run-retention", run_retention),
            ("--content-retention", content_retention),
        )
    )
    with console(stderr=True).status("Cleaning up"):
        done = wakeline.cleanup(
            run_retention=runs, content_retention=content, evict_cache=evict_cache, dry_run=dry_run
        )
    if as_json:
        print_json(done)
        return
    _print_cleanup(done)
    if runs is None and content is None:
        note("To prune runs or their content, give --run-retention or --content-retention.")


def _print_cleanup(done: "Cleanup") -> None:
    from rich.filesize import decimal

    if done.dry_run:
        say("A dry run: nothing was changed.", style="yellow")
    counts = {
        "Runs removed": done.runs,
        "Spans removed": done.spans,
        "Spans stripped of content": done.stripped_spans,
        "Backups removed": done.backups,
        "Cache entries evicted": done.cache_entries,
    }
    fields = [(label, f"{count:,}") for label, count in counts.items()]
    print_fields(fields if done.dry_run else [*fields, ("Space freed", decimal(done.freed_bytes))])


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
    patience = parse_duration(timeout, "--timeout").total_seconds()
    configured = found.traces if (found := resolve(endpoint)) else None
    if endpoint is not None and not (endpoint.strip() and configured):
        raise ConfigurationError("--endpoint is empty, or OTEL_TRACES_EXPORTER switches export off")
    store = active.require()
    with store.reading() as tx:
        queues = [queue for queue in outbox.waiting(tx) if (meant_for or "") in queue.label]
    results: list[dict[str, Any]] = []
    for queue in queues:
        destination = configured if endpoint else backlog.own_destination(queue, configured)
        if destination is None:
            sent = backlog.Sent(0, "name this endpoint in full, with its own credentials")
        elif dry_run:
            sent = backlog.Sent(0, None)
        else:
            with _without_warnings(), console(stderr=True).status(f"Sending {queue.spans:,} spans"):
                sent = backlog.send(store, queue, destination, patience)
        results.append(
            {"endpoint": queue.label, "waiting": queue.spans, "sent": sent[0], "problem": sent[1]}
        )
    if as_json:
        print_json(results)
    else:
        numbers = [Column("Waiting", right=True), Column("Sent", right=True)]
        rows = [result.values() for result in results]
        columns = [Column("Meant for"), *numbers, Column("Problem", wrap=True)]
        print_table(columns, map(list, rows), empty="No spans are waiting for a collector.")
    if any(result["problem"] for result in results):
        raise typer.Exit(NEGATIVE_ANSWER)


@contextmanager
def _without_warnings() -> Iterator[None]:
    """They speak to a running program. The table says the same."""
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
