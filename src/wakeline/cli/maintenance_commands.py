"""`cleanup`, `export` and `forget`."""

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
    confirm,
    console,
    fail,
    note,
    note_doubts,
    print_fields,
    print_json,
    print_table,
    say,
)
from wakeline.cli.shared_options import Json, Labels, Yes
from wakeline.otlp import exporter
from wakeline.otlp.endpoint import resolve
from wakeline.reports import spelling
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.labels import checked, pairs
from wakeline.schema.times import parse_duration
from wakeline.store import active, outbox

if TYPE_CHECKING:
    from wakeline.schema.maintenance import Cleanup, Forgotten

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count. Change nothing.")]


def cleanup(
    run_retention: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Remove runs that finished longer ago, such as 30d."),
    ] = None,
    content_retention: Annotated[
        str | None,
        typer.Option(
            metavar="AGE", help="Strip prompts and results older than this. The figures stay."
        ),
    ] = None,
    evict_cache: Annotated[bool, typer.Option(help="Drop expired cache entries.")] = True,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Free space in the store. Nothing is pruned unless you give a retention.

    Trust, the ledger's chain and the spans that wait for a collector are always kept.

    Example: wakeline cleanup --run-retention 90d --content-retention 7d --dry-run
    """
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
    """Send the spans that no collector has taken yet. Exits 1 if any could not be sent.

    Examples:
      wakeline export --dry-run
      wakeline export --endpoint http://localhost:4318
    """
    if not (patience := parse_duration(timeout, "--timeout").total_seconds()):
        raise ConfigurationError("--timeout must be above 0, such as 30s")
    configured = found.traces if (found := resolve(endpoint)) else None
    if endpoint is not None and not (endpoint.strip() and configured):
        raise ConfigurationError(
            "--endpoint is empty, or OTEL_TRACES_EXPORTER switches export off: "
            "give a URL, and unset that variable"
        )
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


def forget(
    user_id: Annotated[
        str | None, typer.Option("--user-id", "--user", metavar="ID", help="Only this user.")
    ] = None,
    label: Labels = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Remove what is stored about a user or tenant. Exits 1 if it skipped unfinished runs.

    Give --user, --label or both: all must match. It asks first, and cannot be undone.

    Examples:
      wakeline forget --user 1042 --dry-run
      wakeline forget --label tenant=acme --yes
    """
    labels = pairs(label, "--label")

    def attempt(*, dry_run: bool) -> "Forgotten":
        found = wakeline.forget(user_id=user_id, labels=labels, dry_run=dry_run)
        if not (found.runs or found.spans or found.skipped):
            user = {"user_id": user_id} if user_id else {}
            note_doubts(spelling.parts_of({**checked(labels or {}), **user}))
        return found

    if not (yes or dry_run):
        plan = attempt(dry_run=True)
        if not confirm(f"Forget {plan.runs:,} runs and {plan.spans:,} spans for good?"):
            fail("nothing was changed; pass --yes to forget without being asked")
    done = attempt(dry_run=dry_run)
    if as_json:
        print_json(done)
    else:
        _print_forgotten(done)
    if done.skipped:
        raise typer.Exit(NEGATIVE_ANSWER)


def _print_forgotten(done: "Forgotten") -> None:
    counts = {
        "Runs": done.runs,
        "Spans": done.spans,
        "Approvals": done.approvals,
        "Ledger entries": done.changes,
        "Spans in the outbox": done.outbox_spans,
    } | ({} if done.dry_run else {"Backups": done.backups})
    say("Would be forgotten:" if done.dry_run else "Forgotten:")
    print_fields([(name, f"{count:,}") for name, count in counts.items()])
    for run_id in done.skipped:
        say(f"Skipped run {run_id}: let it finish or abort it, then forget again.")
    for what in done.not_reached:
        say(f"Not reached: {what}.")
    if done.dry_run:
        note("A dry run: nothing was changed.")
