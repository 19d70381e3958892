"""The ledger holds up no event loop, swallows no timeout and runs none of a value's code."""

import contextlib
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
def time_out(monkeypatch):
    """Once called, a signal's handler raises `TimeoutError` in the next scan."""
    armed = []

    def handler(number, frame):
        raise TimeoutError

    def scanning(*_):
        if armed:
            signal.raise_signal(armed.pop())

    internals.spy(monkeypatch, "list a folder", scanning)
    before = signal.signal(signal.SIGUSR1, handler)
    yield lambda: armed.append(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)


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
