"""The `wakeline` command. Each subcommand is a function in a module beside this one."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from wakeline.cli import (
    compare,
    demo,
    doctor,
    ledger,
    maintenance,
    oversight,
    scores,
    script,
    tail,
    traces,
)
from wakeline.cli.commands import as_command, environment
from wakeline.cli.options import Store
from wakeline.cli.output import say
from wakeline.schema.version import __version__

app = typer.Typer(
    name="wakeline",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def add(panel: str, *functions: Callable[..., None], **options: Any) -> None:
    """Each function becomes a command of its name, listed under `panel` in the help."""
    for function in functions:
        app.command(rich_help_panel=panel, **options)(as_command(function))


def _print_version(asked: bool) -> None:
    if asked:
        say(f"wakeline {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    store: Store = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """See what your agents did, what it cost and how far they can be trusted."""
    context.with_resource(environment(WAKELINE_STORE=store))


# The commands, in the order of the help
add("Trace", script.run, context_settings={"allow_interspersed_args": False})
add("Trace", traces.runs, traces.show, tail.tail, demo.demo)
add("Oversee", oversight.approvals, oversight.approve, oversight.deny)
add("Oversee", oversight.pause, oversight.resume, oversight.abort, oversight.commit)
add("Scores", scores.top, scores.stats, compare.compare, scores.outcome, scores.report)
add("Undo", ledger.changes, ledger.rollback, ledger.verify)
add("Maintain", doctor.doctor, maintenance.cleanup, maintenance.export)


def main() -> None:
    app(prog_name="wakeline", windows_expand_args=False)
