"""`wakeline tail`."""

import sys
import time
from contextlib import suppress
from typing import Annotated

import typer

from wakeline.cli.output import console, note
from wakeline.cli.shared_options import Agent
from wakeline.events import event_log
from wakeline.events.event import Event, json_line
from wakeline.events.follow import Follower
from wakeline.setup.logs.console import line
from wakeline.store import active

POLL_SECONDS = 0.2


def tail(
    run: Annotated[
        str | None,
        typer.Argument(metavar="[RUN]", help="Only this run, from its start until it stops."),
    ] = None,
    agent: Agent = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON event a line.")] = False,
) -> None:
    """Follow runs live, in whichever process they are."""
    store = active.require()
    follower = Follower(store, run)
    if run is None:
        note(f"Following the runs in {store.location}. Ctrl-C stops.")
    with suppress(KeyboardInterrupt):
        while True:
            for event in follower.poll():
                if agent in (None, event.agent):
                    _print(event, as_json)
            if follower.finished:
                return
            time.sleep(POLL_SECONDS)


def _print(event: Event, as_json: bool) -> None:
    if as_json:
        sys.stdout.write(json_line(event))
        sys.stdout.flush()
    else:
        level = event_log.level_name(event.kind)
        text = line(event.timestamp, level, event.agent, event.run_id, event.kind, event.data)
        console().print(text, soft_wrap=True)
