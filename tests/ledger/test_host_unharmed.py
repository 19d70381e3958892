"""The ledger holds up no event loop, swallows no timeout and runs none of a value's code."""

import contextlib
import logging
import os
import signal
import threading

import pytest

import wakeline
from tests.ledger.trees import names, posix_only
from tests.support import internals
from tests.support.providers import Server

REPLY = {"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}


async def nothing(): ...


def ask_a_model():
    return Server(REPLY).async_openai().chat.completions.create(model="gpt-4o-mini", messages=[])


STEPS = {
    "tool": wakeline.tool(nothing),
    "agent": wakeline.agent(nothing),
    "phase": wakeline.phase(nothing),
    "model": ask_a_model,
}


@pytest.mark.parametrize("step", STEPS)
async def test_a_pause_and_its_end_are_scanned_off_the_loop(work, monkeypatch, step):
    wakeline.instrument()
    scanners = set()
    internals.spy(monkeypatch, "list a folder", lambda *_: scanners.add(threading.current_thread()))
    async with wakeline.agent("a", watch=work) as run:
        (work / "before").touch()
        await wakeline.aio.pause(run.id)
        with pytest.raises(wakeline.RunPaused):
            await STEPS[step]()
        (work / "theirs").touch()
        await wakeline.aio.resume(run.id)
        await STEPS[step]()
        (work / "after").touch()
    assert scanners
    assert threading.current_thread() not in scanners
    result = wakeline.rollback(run.id)
    assert sorted(names(result.restored)) == ["after", "before"]
    assert names(result.conflicts) == ["theirs"]


@pytest.fixture
def alarm():
    """A signal whose handler raises `TimeoutError`."""

    def handler(number, frame):
        raise TimeoutError

    before = signal.signal(signal.SIGUSR1, handler)
    yield signal.SIGUSR1
    signal.signal(signal.SIGUSR1, before)


@pytest.fixture
def time_out(monkeypatch, alarm):
    """Once called, the alarm goes off in the next scan."""
    armed = []

    def scanning(*_):
        if armed:
            signal.raise_signal(armed.pop())

    internals.spy(monkeypatch, "list a folder", scanning)
    return lambda: armed.append(alarm)


@posix_only
@pytest.mark.parametrize("scan", ["at the end", "at a pause", "for a rollback"])
def test_a_timeout_in_a_scan_reaches_the_program(work, time_out, scan):
    wakeline.instrument()
    with pytest.raises(TimeoutError), wakeline.agent("a", watch=work) as run:
        (work / "new").touch()
        time_out()
        if scan == "at a pause":
            wakeline.pause(run.id)
            with contextlib.suppress(wakeline.RunPaused), wakeline.phase("next"):
                pass
        elif scan == "for a rollback":
            wakeline.rollback(run.id, dry_run=True)
    assert wakeline.list_runs(status="running") == []
    assert names(wakeline.rollback(run.id).restored) == ["new"]


@posix_only
def test_a_timeout_in_a_queued_write_reaches_the_program_and_loses_nothing(alarm):
    written = []

    def write(tx):
        if not written and threading.current_thread() is threading.main_thread():
            written.append("interrupted")
            signal.raise_signal(alarm)
        written.append("written")

    wakeline.instrument()
    with wakeline.agent("a"):
        while "interrupted" not in written:  # the store's own thread may get there first
            written.clear()
            timed_out = False
            internals.store().later(write)
            try:
                wakeline.checkpoint("step")
            except TimeoutError:
                timed_out = True
    assert timed_out
    assert wakeline.flush()
    assert written == ["interrupted", "written"]


@posix_only
def test_a_watch_that_is_interrupted_as_it_starts_is_not_blamed_later(work, alarm, caplog):
    def interrupt(record):
        if record.msg.startswith("Watching"):
            signal.raise_signal(alarm)

    wakeline.instrument()
    caplog.set_level(logging.INFO, "wakeline")
    caplog.handler.addFilter(interrupt)
    try:
        with pytest.raises(TimeoutError), wakeline.context(run_id="cut"):
            wakeline.agent("a", watch=work)(lambda: None)()
    finally:
        caplog.handler.removeFilter(interrupt)
    (work / "theirs").touch()
    assert names(wakeline.rollback("cut").restored) == []
    assert (work / "theirs").exists()


@posix_only
def test_a_timeout_is_not_taken_for_a_folder_that_is_gone(work, alarm, monkeypatch):
    armed, real = [], os.stat

    def stat(path, **options):
        if armed and path == str(work.parent):
            signal.raise_signal(armed.pop())
        return real(path, **options)

    wakeline.instrument()
    monkeypatch.setattr(os, "stat", stat)
    with pytest.raises(TimeoutError), wakeline.agent("a", watch=work) as run:
        armed.append(alarm)
    assert not wakeline.inspect(run.id).changes


def test_reported_settings_are_compared_without_running_their_code():
    touched = []

    class Lazy:
        __eq__ = __getattr__ = lambda *_: touched.append(True)
        __class__ = property(__eq__)
        __hash__ = None

        def __init__(self, key):
            self.key = key

    wakeline.instrument()
    before, after = {"owner": Lazy(1), "team": Lazy(1)}, {"owner": Lazy(2), "team": Lazy(1)}
    change = wakeline.record_change("config", "billing", before=before, after=after)
    wakeline.record_change("config", "owner", before=Lazy(1), after=Lazy(2))
    assert [field.name for field in change.fields] == ["owner"]
    assert touched == []
