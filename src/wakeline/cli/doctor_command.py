"""`wakeline doctor`."""

import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from wakeline.cli.output import (
    NEGATIVE_ANSWER,
    Column,
    note,
    print_fields,
    print_json,
    print_table,
    say,
    styled,
)
from wakeline.cli.shared_options import Json
from wakeline.schema.formats import format_time, plural

if TYPE_CHECKING:
    from wakeline.setup.health import EndpointCheck, Health, StoreCheck

_STYLES = {
    **dict.fromkeys(("patched", "ready", "works", "new", "answers"), "green"),
    **dict.fromkeys(("failed", "broken"), "red"),
    "unsupported": "yellow",
}


def doctor(
    endpoint: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The endpoint that your program gives instrument()."),
    ] = None,
    import_libraries: Annotated[
        bool, typer.Option("--import", help="Import each library, to see its patches take.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Check the integrations, the store and the endpoint. Exits 1 if any is broken.

    It says what instrument() would do in this folder, with this Python and these variables. It also
    lists the spans that wait for a collector, and what has been dropped.

    Example: wakeline doctor --import --endpoint http://localhost:4318
    """
    from wakeline.setup.health import check_health

    with redirect_stdout(sys.stderr):  # some libraries print when they are imported
        found = check_health(url=endpoint, import_libraries=import_libraries)
    if as_json:
        print_json(found)
    else:
        _print(found)
    if not found.healthy:
        raise typer.Exit(NEGATIVE_ANSWER)


def _print(found: "Health") -> None:
    fields: list[tuple[str, object]] = [
        ("Versions", ", ".join(f"{name} {version}" for name, version in found.versions.items())),
        ("Store", _store(found.store)),
        ("Endpoint", _endpoint(found.endpoint)),
    ]
    if found.settings_problem not in (None, found.endpoint.problem):
        fields.insert(1, ("Settings", _line("broken", found.settings_problem)))
    waiting = [f"{plural(each.spans, 'span')} for {each.endpoint}" for each in found.outbox or ()]
    dropped = [
        f"{loss.what}: {loss.number:,}, last at {format_time(loss.last_at)}: {loss.cause}"
        for loss in found.dropped or ()
    ]
    for label, lines, empty in (("Outbox", waiting, "empty"), ("Dropped", dropped, "nothing")):
        if not lines:
            fields.append((label, "unknown without a store" if found.outbox is None else empty))
        fields += [("" if n else label, styled(line, "yellow")) for n, line in enumerate(lines)]
    print_fields(fields)
    say()
    print_table(
        ["Integration", "State", "Version", Column("Detail", wrap=True)],
        [[each.name, _state(each.state), each.version, each.detail] for each in found.integrations],
    )
    if waiting:
        note("`wakeline export` sends the spans in the outbox.")


def _state(word: str) -> Text:
    return styled(word, _STYLES.get(word, "dim"))


def _line(state: str, *details: str | None) -> Text:
    flat = (styled(detail.replace("\n", " ")) for detail in details if detail)
    return Text("  ").join([_state(state), *flat])


def _store(store: "StoreCheck") -> Text:
    from rich.filesize import decimal

    details = {
        "works": decimal(store.size or 0),
        "new": "made on first use",
        "off": "WAKELINE_STORE switches it off",
        "broken": store.problem,
    }
    named_already = store.location and store.location in (store.problem or "")
    return _line(store.state, None if named_already else store.location, details[store.state])


def _endpoint(endpoint: "EndpointCheck") -> Text:
    if endpoint.state == "none":
        return _line("none", "set WAKELINE_ENDPOINT to send spans to a collector")
    return _line(endpoint.state, endpoint.url, endpoint.problem)
