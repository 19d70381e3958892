"""An interrupt in the ledger or the store reaches the program, and leaves both usable."""

import gc
import itertools
import os
import re
import signal
import sys
import threading
from concurrent.futures import Future
from pathlib import Path

import pytest
from opentelemetry import trace

import wakeline
from tests.ledger.trees import changes_of
from tests.support import internals
from wakeline._runtime.paths import realpath

# An interrupt between opening a file and keeping it leaves the file to Python to close.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture(autouse=True)
def alarm(monkeypatch, quick_collections):
    def handler(number, frame):
        raise TimeoutError

    internals.set_limits(monkeypatch, lease_heartbeat=0.01)
    before = signal.signal(signal.SIGUSR1, handler)
    gc.disable()  # a collection would close what an interrupt has left open
    yield
    gc.enable()
    gc.collect()
    signal.signal(signal.SIGUSR1, before)


def everywhere(work, place_of):
    """Interrupt `work` once at each place. The error is kept meanwhile, as a program may do."""
    seen, sent = set(), []

    def profile(frame, event, called):
        resumed = event == "call" and frame.f_code.co_flags & 0x20
        entered = event == "c_return" and called.__name__ == "__enter__"
        if event in ("call", "c_return") and not (resumed or entered):
            place = place_of(frame, called)
            if place and place not in seen:
                seen.add(place)
                sent.append(place)
                signal.raise_signal(signal.SIGUSR1)

    while True:
        try:
            sys.setprofile(profile)
            work()
            sys.setprofile(None)
        except TimeoutError:
            yield sent.pop()
        else:
            assert not sent, "the program never saw it"
            assert len(seen) > 5
            return
        finally:
            sys.setprofile(None)


def module_of(frame):
    return frame.f_globals.get("__name__", "")


def spot(frame):
    return f"{module_of(frame)}.{frame.f_code.co_qualname}", frame.f_lineno, frame.f_lasti


def within(pattern):
    """The places in these functions, and in the machinery of their `with` statements."""
    matches = re.compile(pattern).match

    def place_of(frame, _):
        owner = frame
        while module_of(owner) in ("contextlib", "wakeline._runtime.interrupts"):
            owner = owner.f_back
        if owner is frame or frame.f_code.co_name in ("__enter__", "__exit__", "acquired"):
            return matches(spot(owner)[0]) and (spot(owner), spot(frame))
        return None

    return place_of


def on_another_thread(work):
    """Which a lock that this thread still holds would stop."""
    outcome = Future()

    def run():
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(60)


@pytest.mark.parametrize(
    "functions",
    [
        r"wakeline\.ledger\.journal_file\.Database\.transaction|.*\.attribution\.settle$",
        r"wakeline\.ledger\.(journal\.Lease|watching\.Watching\.(start|finish)$)",
    ],
)
def test_an_interrupted_call_can_be_rolled_back_and_the_next_is_recorded(work, functions):
    wakeline.instrument()
    runs, numbers = [], itertools.count()
    notes, other = work / "notes.txt", work / ".env"

    @wakeline.tool(watch=work)
    def edit(path):
        path.write_text(str(next(numbers)))

    def job(path=notes):
        runs.append([None, path.read_text()])
        with wakeline.agent("editor") as run:
            runs[-1][0] = run.id
            edit(path)
        return run.id

    job()
    for place in everywhere(job, within(functions)):
        run_id, before = runs[-1]
        later = changes_of(on_another_thread(lambda: job(other)))
        assert [(each.target, each.concurrent) for each in later] == [(str(other), False)], place
        if notes.read_text() != before:
            reported = [each.target for each in wakeline.rollback(run_id).conflicts]
            assert reported == ([] if notes.read_text() == before else [str(notes)]), place


def test_the_store_takes_a_write_after_an_interrupted_one():
    wakeline.instrument()

    def job():
        with wakeline.agent("writer"):
            wakeline.checkpoint("here")

    functions = (
        r"wakeline\.store\.(store\.Store\._begin|writer\.Writer\.(drain|_is_idle|_take_rows)"
        r"|sqlite\.SQLite\.(begin|_begin|_end|_put_back))|wakeline\.gates\.checkpoints"
    )
    job()
    for place in everywhere(job, within(functions)):
        on_another_thread(job)
        assert wakeline.list_runs(status="running") == [], place


def test_a_span_that_is_interrupted_as_it_is_first_touched_still_ends():
    wakeline.instrument()
    runs = []

    def job():
        with wakeline.agent("toucher") as run:
            runs.append(run.id)
            trace.get_current_span().add_event("touched")

    def place_of(frame, _):
        near = "in_full" in (frame.f_code.co_name, frame.f_back.f_code.co_name)
        return near and spot(frame)

    for place in everywhere(job, place_of):
        assert wakeline.inspect(runs[-1]).run.status == "failed", place


def test_an_interrupt_is_not_taken_for_a_missing_file(work):
    (work / ".git" / "refs" / "heads").mkdir(parents=True)
    (work / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
    wakeline.instrument()
    numbers = itertools.count()

    @wakeline.tool(watch=work)
    def edit():
        (work / "notes.txt").write_text(str(next(numbers)))

    def place_of(frame, called):
        if called not in (os.stat, os.lstat, os.mkdir):
            return None
        while frame and not module_of(frame).startswith(("wakeline.ledger", "wakeline.store")):
            frame = frame.f_back
        return frame and spot(frame)

    edit()
    assert list(everywhere(edit, place_of))


def test_an_interrupt_is_not_taken_for_a_wrong_setting():
    Path("policy.toml").write_text("[tools]\n")

    def set_up():
        wakeline.shutdown()
        wakeline.instrument(policy="policy.toml", log=wakeline.Log("prod", drain="file"))

    set_up()
    functions = r"wakeline\.(schema\.policy_file\._parse|setup\.logs\.drains)"
    assert list(everywhere(set_up, within(functions)))


@pytest.mark.parametrize(
    "name", ["link/src", "link/new/file", "dangling", "dangling/..", "new/../link", "loop/a", "/"]
)
def test_a_path_is_resolved_as_the_standard_library_does(work, name):
    for link, target in ("link", work), ("dangling", "link/gone"), ("loop", "loop"):
        Path(link).symlink_to(target)
    assert realpath(name) == os.path.realpath(name)


def test_no_method_of_a_path_that_swallows_an_interrupt_is_used():
    swallows = re.compile(
        r"(?<!engine)(?<!self)\.(exists|is_dir|is_file|is_symlink|resolve)\(\)"
        r"|Path\.is_|\.r?glob\(|exist_ok=True"
    )
    source = Path(wakeline.__file__).parent
    files = [file for file in source.rglob("*.py") if source / "cli" not in file.parents]
    assert [file for file in files if swallows.search(file.read_text())] == []
