"""`wakeline changes`, `wakeline rollback` and `wakeline verify`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wakeline.cli.output import (
    BAD_USAGE,
    NEGATIVE_ANSWER,
    confirm,
    console,
    fail,
    note,
    print_json,
    say,
    styled,
    styled_lines,
)
from wakeline.cli.shared_options import Json, RunId, Yes
from wakeline.schema.formats import plural

if TYPE_CHECKING:
    from wakeline.schema.changes import Rollback

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", " ": "", "\\": "dim", "(": "dim"}


def changes(
    run: RunId = "last",
    full: Annotated[bool, typer.Option("--full", help="Print every field of each entry.")] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Print what changed, line by line.")] = False,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print a summary in Markdown.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List what a run and its children changed.

    Example: wakeline changes last --diff
    """
    from wakeline.ledger import change_text, diffs, rollbacks
    from wakeline.ledger.journal import Journal
    from wakeline.ledger.run_changes import read_history

    if full + diff + markdown + as_json > 1:
        fail("choose one of --full, --diff, --markdown and --json", BAD_USAGE)
    history = read_history(run)
    if as_json:
        print_json(history.changes)
    elif markdown:
        still_open = rollbacks.outcome(rollbacks.plan_rollback(history, force=False))
        _print(
            change_text.as_markdown(history.run_id, history.started_at, history.changes, still_open)
        )
    elif not history.changes:
        note(f"Run {history.run_id} recorded no changes.")
    elif diff:
        _print(diffs.as_diff(history.changes, Journal().backups), as_diff=True)
    else:
        _print((change_text.in_full if full else change_text.as_lines)(history.changes))


def rollback(
    run: RunId,
    yes: Yes = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Also restore files that have changed since.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Undo a run's changes to watched files. Exits 1 if a conflict is left.

    It shows its plan and asks first. A file that has changed since is a conflict. The rollback is a
    run too, so it can be rolled back in turn.

    Examples:
      wakeline rollback last --dry-run
      wakeline rollback 592f3856 --yes
    """
    from wakeline.api.fleet_verbs import login
    from wakeline.api.ledger_verbs import apply_rollback
    from wakeline.ledger import rollbacks
    from wakeline.ledger.run_changes import read_history
    from wakeline.store import active

    history = read_history(run, skip_rollbacks=True)
    if (home := history.elsewhere) is not None:  # record it there, not in a new store here
        active.configure(home if Path(home).is_file() else False)
        history = read_history(history.run_id)
    plan = rollbacks.plan_rollback(history, force=force)
    roots = {step.area.root for step in plan.steps.values()}
    if run.strip().lower() == "last" and (original := rollbacks.original_of_here(roots)):
        fail(
            f"the last run changed {original}, and this folder looks like a copy of it. "
            f"To roll back the original, give the run's id: {history.run_id}"
        )
    result = shown = rollbacks.outcome(plan)
    asks = bool(plan.steps) and not (yes or dry_run)
    if asks or not as_json:
        say(f"Rollback of run {history.run_id}", style="bold", stderr=as_json)
        _print_plan(shown, stderr=as_json)
    if asks and not confirm(f"Restore {plural(len(plan.steps), 'path')}?"):
        fail("nothing was changed; pass --yes to roll back without being asked")
    if not dry_run:
        result = apply_rollback(plan, history, login())
    if as_json:
        print_json(result)
    else:
        _print_outcome(result, shown, force)
    if result.conflicts:
        raise typer.Exit(NEGATIVE_ANSWER)


def verify(
    head: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="The wakeline.ledger.head of an exported run's span."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check that no ledger entry was altered or removed. Exits 1 if one was.

    With --head, it also checks the ledger against a value that was exported with a run.

    Example: wakeline verify
    """
    from wakeline.ledger import hash_chain
    from wakeline.store import active

    store = active.require()
    with store.reading() as tx:
        end, problem, number = hash_chain.verify(tx, head)
    if as_json:
        sound = {"entries": end.number, "head": str(end) if end.position else None}
        print_json({"intact": problem is None, "problem": problem, "number": number, **sound})
    elif problem:
        say(styled("The ledger is not intact: ", "bold red"), problem, ".")
    elif end.position:
        entries = f"{end.number:,} {'entry' if end.number == 1 else 'entries'}"
        say(styled("The ledger is intact: ", "green"), f"{entries}, head {end}")
    else:
        say(f"The ledger in {store.location} is empty.")
    if problem:
        raise typer.Exit(NEGATIVE_ANSWER)


def _print(lines: Iterable[str], *, as_diff: bool = False) -> None:
    out = console()
    for line in lines:
        if as_diff and out.is_terminal:
            out.print(styled_lines(line, _DIFF_STYLES.get(line[:1], "bold")), soft_wrap=True)
        else:
            sys.stdout.write(line + "\n")


def _print_plan(plan: "Rollback", *, stderr: bool = False) -> None:
    from wakeline.ledger.change_text import short_path, without_repeats

    for item in plan.restored:
        say("  ", styled(f"{item.detail:<9} ", "green"), short_path(item.target), stderr=stderr)
    for label, style, items in (
        ("conflict", "red", plan.conflicts),
        ("by hand", "yellow", plan.manual),
    ):
        for target, detail in without_repeats(items):
            say("  ", styled(f"{label:<9} ", style), f"{target}: {detail}", stderr=stderr)


def _print_outcome(result: "Rollback", shown: "Rollback", force: bool) -> None:
    foreseen = set(shown.conflicts)
    failed = tuple(item for item in result.conflicts if item not in foreseen)
    _print_plan(result.model_copy(update={"restored": (), "conflicts": failed, "manual": ()}))
    if not result.restored:
        say("Nothing to restore." if not failed else "Nothing was restored.")
    elif result.run_id is None:
        say(f"Would restore {plural(len(result.restored), 'path')}.")
    else:
        undo_it = f"To undo this: wakeline rollback {result.run_id[:8]}"
        say(f"Restored {plural(len(result.restored), 'path')}. {undo_it}")
    if result.conflicts:
        hint = "" if force else " --force overwrites a changed file, after backing it up."
        say(f"{plural(len(result.conflicts), 'conflict')} left alone.{hint}")
