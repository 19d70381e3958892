"""`wakeline diff`."""

from typing import Annotated

import typer

from wakeline.cli.output import print_json, say_lines
from wakeline.cli.shared_options import Json, RunId
from wakeline.reports import run_diff


def diff(
    run: RunId,
    other: Annotated[str, typer.Argument(metavar="OTHER", help="The run to hold it against.")],
    full: Annotated[bool, typer.Option("--full", help="List every difference.")] = False,
    as_json: Json = False,
) -> None:
    """Line two runs up step by step, and show where they first differ.

    Example: wakeline diff 592f3856 last
    """
    found = run_diff.diff(run, other)
    if as_json:
        print_json(found)
    else:
        say_lines(found.pretty(full=full))
