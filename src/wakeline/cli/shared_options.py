"""Arguments and options that several commands share."""

from typing import Annotated, Any

import typer


def option(metavar: str, meaning: str, *flags: str) -> Any:
    """An option that takes a value. Without `flags`, it is named after its parameter."""
    return typer.Option(*flags, metavar=metavar, help=meaning)


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, its start, or 'last'.")]
Agent = Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent or workflow.")]
Since = Annotated[
    str | None, typer.Option(metavar="WHEN", help="Only since then: 2h, 7d, today or 2026-12-01.")
]
Limit = Annotated[int, typer.Option("--limit", "-n", metavar="N", min=1, help="At most this many.")]
Labels = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="NAME=VALUE", help="Only with this label. May be repeated."),
]
By = Annotated[str | None, option("NAME", "Who decides. Default: your login.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
Store = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="PATH|URL",
        help="The store. Default: WAKELINE_STORE, else the nearest .wakeline folder.",
    ),
]
