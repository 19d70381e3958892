"""What a signal handler raises reaches the program, wherever it lands, and leaves all in order."""

import gc
import itertools
import signal
import sys
from contextlib import contextmanager

import pytest
from opentelemetry import trace

import wakeline
from wakeline._runtime.faults import contained, contained_errors
from wakeline.calls import finalisers
from wakeline.pipeline import scope
from wakeline.pipeline.records import live


class TooLong(Exception):
    pass


@contextmanager
def handled_by(handler):
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR1, before)


def interrupted_at(point, work, kind):
    """Send a signal at one of the places where Python handles them. False if there are fewer."""
    places, sent = itertools.count(), []

    def handler(number, frame):
        raise kind

    def profile(frame, event, called):
        # Python handles no signal between a lock's `__enter__` and its block.
        if event == "c_return" and called.__name__ == "__enter__":
            return
        # A generator that is being discarded can raise to nobody.
        resumed = frame.f_code.co_flags & 0x20 and event == "call"
        if event in ("call", "c_return") and not resumed and next(places) == point:
            sent.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            signal.raise_signal(signal.SIGUSR1)

    with handled_by(handler):
        try:
            gc.disable()
            sys.setprofile(profile)
            work()
            sys.setprofile(None)
        except kind:
            return sent[0]
        finally:
            sys.setprofile(None)
            gc.enable()
    assert not sent, "the program never saw it"
    return False


def everywhere(work, kind):
    work()
    for point in itertools.count():
        if not (place := interrupted_at(point, work, kind)):
            assert point > 50
            return
        yield place


def block():
    with wakeline.agent("a"), wakeline.tool("step"):
        pass


@wakeline.tool
def step(number):
    return number


@wakeline.agent
def function():
    return step(1)


@wakeline.agent
def generator():
    yield 1


def read_generator():
    list(generator())


@pytest.mark.parametrize("kind", [TooLong, KeyboardInterrupt])
@pytest.mark.parametrize("work", [block, function, read_generator])
def test_an_interrupt_arrives_and_leaves_no_run_running(work, kind):
    wakeline.instrument()
    for place in everywhere(work, kind):
        assert (live, scope.current()) == ({}, None), place
        assert trace.get_current_span() is trace.INVALID_SPAN, place
    assert wakeline.flush()
    assert wakeline.list_runs()
    assert wakeline.list_runs(status="running") == []


def test_an_interrupted_model_call_gives_back_its_reserve():
    def ask():
        with wakeline.model("gpt-4o-mini", provider="openai") as call:
            call.usage(10, 5)

    wakeline.instrument()
    with wakeline.agent("a", budget=wakeline.Budget(cost=100)) as handle:
        run = live[handle.id]
        for place in everywhere(ask, TimeoutError):
            assert (run.reserved_calls, run.reserved_tokens) == (0, 0), place
            assert scope.current() is run.call, place
            assert not run.lock._is_owned(), place


def unnamed(*_):
    raise TooLong


def deleting(number, frame):
    del number, frame
    raise TooLong


def replaced(number, frame):
    signal.signal(number, signal.SIG_IGN)
    unnamed()


class Timer:
    def expire(self, number, frame):
        raise TooLong


@pytest.mark.parametrize("handler", [unnamed, deleting, replaced, Timer().expire])
def test_the_fault_guard_knows_a_handler_of_any_shape(handler):
    with handled_by(handler), pytest.raises(TooLong), contained("testing"):
        signal.raise_signal(signal.SIGUSR1)
    with contained("testing"):
        unnamed()
    assert isinstance(contained_errors.pop()[1], TooLong)


def test_a_collection_runs_no_python_code_of_ours_that_a_signal_could_land_in():
    finalisers.watch()
    gc.collect()
    called = []
    sys.setprofile(lambda frame, event, _: called.append(frame.f_code.co_filename))
    gc.collect()
    sys.setprofile(None)
    assert finalisers.__file__ not in called


def test_an_interrupt_gets_through_a_subscriber():
    wakeline.instrument(observer=lambda event: signal.raise_signal(signal.SIGUSR1))
    with handled_by(unnamed), pytest.raises(TooLong):
        step(1)
