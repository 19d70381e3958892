"""`wakeline run`: a script runs as it would under `python`, and is traced."""

import atexit
import builtins
import os
import sys
from collections import deque
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Annotated, NoReturn

import typer

import wakeline
from wakeline.cli.output import BAD_USAGE, fail, note, say
from wakeline.cli.oversight_commands import terminal_approver
from wakeline.cli.trace_commands import print_trace
from wakeline.events.event import Event, json_line
from wakeline.reports.trace import Trace
from wakeline.setup.logs import log_setup

MAX_TRACES = 100
INTERRUPTED = 130


def run(
    script: Annotated[str, typer.Argument(metavar="SCRIPT", help="A Python file.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="ARGS", help="All go to the script.")
    ] = None,
    trace: Annotated[
        bool, typer.Option("--trace", help="Print the traces at the end, on stderr.")
    ] = False,
    content: Annotated[
        bool, typer.Option("--content", help="Capture prompts, arguments and results.")
    ] = False,
    events_jsonl: Annotated[
        bool,
        typer.Option("--events-jsonl", help="Write one JSON event a line to stderr, not the log."),
    ] = False,
    continued: Annotated[
        str | None,
        typer.Option("--continue", metavar="RUN", help="Go on with this blocked or failed run."),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Log only warnings.")] = False,
) -> None:
    """Run a Python script, unchanged, and trace it. Options go before SCRIPT.

    Its arguments, output and exit code are its own. On a terminal, approvals are asked for there.

    Examples:
      wakeline run --trace agent.py "Where is my order?"
      wakeline run --continue last agent.py
    """
    try:
        source = Path(script).read_bytes()
    except OSError as error:
        fail(f"cannot open {script}: {error.strerror}. Give the path of a Python file", BAD_USAGE)
    run_id = None if continued is None else wakeline.inspect(continued).run.id
    log_setup.set_default("dev", console_is_taken=events_jsonl or quiet)
    if events_jsonl:
        _write_events()
    wakeline.instrument(capture_content=content or None, approver=terminal_approver())
    if trace:
        _print_traces_at_exit()
    with wakeline.context(run_id=run_id):
        _execute(source, script, arguments or [])


def _write_events() -> None:
    stderr = sys.stderr  # the real one, whatever the script redirects

    def write(event: Event) -> None:
        stderr.write(json_line(event))
        stderr.flush()

    wakeline.on_any(write)


def _print_traces_at_exit() -> None:
    """By then the script's own threads and exit handlers have finished too."""
    kept: deque[Trace] = deque(maxlen=MAX_TRACES)
    process = os.getpid()

    def print_all() -> None:
        if os.getpid() != process:
            return
        if not sys.stdout.closed:
            sys.stdout.flush()
        for finished in list(kept):
            say(stderr=True)
            print_trace(finished, stderr=True)
        if not kept:
            note("Nothing was traced: the script called no model and no decorated function.")
        elif len(kept) == MAX_TRACES:
            note(f"These are the last {MAX_TRACES} traces. `wakeline runs` lists any others.")

    wakeline.on_finish(kept.append)
    atexit.register(print_all)


def _execute(source: bytes, script: str, arguments: list[str]) -> NoReturn:
    """Unlike `runpy`, leave the script as `__main__`, for its threads and its pickles."""
    path = Path(script).absolute()
    main = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", str(path))
    vars(main).update(__file__=str(path), __loader__=loader, __builtins__=builtins)
    sys.argv = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = str(path.resolve().parent)
    try:
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(main))
    except SystemExit:
        raise
    except BaseException as error:
        below_this_frame = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(below_this_frame), below_this_frame)
        sys.exit(INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1)
    sys.exit(0)
