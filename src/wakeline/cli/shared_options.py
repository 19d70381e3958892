"""Arguments and options that several commands share."""

from typing import Annotated

import typer

from wakeline.schema.errors import ConfigurationError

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
Store = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="PATH|URL",
        help="The store. Default: WAKELINE_STORE, else the nearest .wakeline folder.",
    ),
]


def pairs(typed: list[str] | None, flag: str) -> dict[str, str] | None:
    found: dict[str, str] = {}
    for each in typed or ():
        name, equals, value = (part.strip() for part in each.partition("="))
        if not (name and equals) or found.setdefault(name, value) != value:
            raise ConfigurationError(f"{flag} takes NAME=VALUE, once for each name, not {each!r}")
    return found or None
