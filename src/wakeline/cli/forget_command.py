"""`wakeline forget`."""

from typing import TYPE_CHECKING, Annotated

import typer

import wakeline
from wakeline.cli.ledger_commands import confirm
from wakeline.cli.maintenance_commands import DryRun
from wakeline.cli.output import NEGATIVE_ANSWER, fail, note, print_fields, print_json, say
from wakeline.cli.shared_options import Json, Labels, pairs

if TYPE_CHECKING:
    from wakeline.schema.maintenance import Forgotten


def forget(
    user_id: Annotated[
        str | None, typer.Option("--user-id", "--user", metavar="ID", help="Only this user.")
    ] = None,
    label: Labels = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Remove what is stored about a user or tenant. Exits 1 if it skipped unfinished runs.

    Example: wakeline forget --label tenant=acme
    """
    labels = pairs(label, "--label")
    if not (yes or dry_run):
        plan = wakeline.forget(user_id=user_id, labels=labels, dry_run=True)
        if not confirm(f"Forget {plan.runs:,} runs and {plan.spans:,} spans for good?"):
            fail("nothing was changed; pass --yes to forget without being asked")
    done = wakeline.forget(user_id=user_id, labels=labels, dry_run=dry_run)
    if as_json:
        print_json(done)
    else:
        _print(done)
    if done.skipped:
        raise typer.Exit(NEGATIVE_ANSWER)


def _print(done: "Forgotten") -> None:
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
