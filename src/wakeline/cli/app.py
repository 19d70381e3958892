"""The `wakeline` command. Each subcommand is a function in a module beside this one."""

import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from wakeline.cli import (
    compare_command,
    demo,
    doctor_command,
    fleet_commands,
    ledger_commands,
    maintenance_commands,
    outcome_commands,
    oversight_commands,
    run_command,
    score_commands,
    search_commands,
    serve_command,
    trace_commands,
)
from wakeline.cli.output import BAD_USAGE, NEGATIVE_ANSWER, fail, leave_closed_pipe, say
from wakeline.cli.shared_options import Store
from wakeline.schema.errors import ConfigurationError, StoreError, WakelineError
from wakeline.schema.version import __version__

_STORE = inspect.Parameter("store", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Store)

_CONVENTIONS = """An id may be cut short, and 'last' is the newest outermost run.

A WHEN is a local date (2026-12-01 14:00, yesterday) or a time ago (90s, 1h30m, 7d).
For `costs`, dates are in UTC.

Exit codes: 1 for a negative answer, 2 for bad usage or an unusable store.

To start, try `wakeline demo`. `wakeline COMMAND --help` has each command's options and examples."""

app = typer.Typer(
    name="wakeline",
    epilog=_CONVENTIONS,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@contextmanager
def environment(**variables: str | None) -> Iterator[None]:
    """Set the variables that have a value, for the block and the processes that it starts."""
    given = {name: value for name, value in variables.items() if value is not None}
    before = {name: os.environ[name] for name in given if name in os.environ}
    os.environ.update(given)
    try:
        yield
    finally:
        for name in given:
            os.environ.pop(name, None)
        os.environ.update(before)


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(function)
    def command(*, store: str | None = None, **arguments: Any) -> None:
        try:
            with environment(WAKELINE_STORE=store):
                function(**arguments)
            sys.stdout.flush()
        except (ConfigurationError, StoreError) as error:
            fail(error, BAD_USAGE)  # the question was not answered, so this is no "no"
        except WakelineError as error:
            fail(error, NEGATIVE_ANSWER)
        except BrokenPipeError:
            leave_closed_pipe()

    signature = inspect.signature(function, eval_str=True)
    parameters = [*signature.parameters.values(), _STORE]
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    # The terminal wraps the paragraphs. An indented line, as an example is, keeps its own.
    command.__doc__ = re.sub(r"(?<=.)\n(?=\S)", " ", inspect.getdoc(function) or "")
    return command


class _OneValueEach(TyperCommand):
    """The parser keeps only the last value of an option, so `--tool a --tool b` would miss a."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(args=list(args))
        for option in given:
            takes_one = not (option.multiple or getattr(option, "is_flag", False))
            if takes_one and option.name != "store" and given.count(option) > 1:
                fail(f"{option.opts[0]} takes one value: run the command once for each", BAD_USAGE)
        return super().parse_args(ctx, args)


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
add("Trace", run_command.run, context_settings={"allow_interspersed_args": False})
add("Trace", search_commands.runs, trace_commands.show, trace_commands.tail, demo.demo)
add("Trace", search_commands.costs, search_commands.failures, trace_commands.diff)
add("Trace", serve_command.serve)
add("Oversee", oversight_commands.approvals, cls=_OneValueEach)
add("Oversee", oversight_commands.approve, oversight_commands.deny)
add(
    "Oversee",
    oversight_commands.pause,
    oversight_commands.resume,
    oversight_commands.abort,
    oversight_commands.commit,
)
add(
    "Scores",
    score_commands.top,
    score_commands.stats,
    compare_command.compare,
    outcome_commands.outcome,
    outcome_commands.score,
    score_commands.report,
)
_add_fleet = functools.partial(add, "Fleet", cls=_OneValueEach)
_add_fleet(fleet_commands.limits, fleet_commands.set_limit, fleet_commands.remove_limit)
_add_fleet(fleet_commands.disabled, fleet_commands.disable, fleet_commands.enable)
_policy = typer.Typer(no_args_is_help=True, help="Check a policy file.")
_policy.command(cls=_OneValueEach)(as_command(fleet_commands.check))
app.add_typer(_policy, name="policy", rich_help_panel="Fleet")
add("Undo", ledger_commands.changes, ledger_commands.rollback, ledger_commands.verify)
add("Maintain", doctor_command.doctor, maintenance_commands.cleanup, maintenance_commands.export)
add("Maintain", maintenance_commands.forget, cls=_OneValueEach)


def main() -> None:
    app(prog_name="wakeline", windows_expand_args=False)
