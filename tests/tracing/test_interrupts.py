"""What a signal handler raises reaches the program, wherever it lands, and leaves all in order."""

import gc
import itertools
import logging
import signal
import sys
import weakref
from _thread import interrupt_main
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial

import pydantic_core
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import wakeline
from tests.support import internals
from tests.support.providers import GPT, HELLO, Events, Server, chat_chunks, chat_reply, http_of
from wakeline._runtime.faults import contained, contained_errors
from wakeline.calls import finalisers
from wakeline.integrations.models.exchange import sending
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


def is_ours(frame):
    return frame.f_globals["__name__"].startswith("wakeline.")


def interrupted_at(point, work, kind, within=lambda frame: True):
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
        if (
            event in ("call", "c_return")
            and not resumed
            and within(frame)
            and next(places) == point
        ):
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


def everywhere(work, kind, **only):
    work()
    for point in itertools.count():
        if not (place := interrupted_at(point, work, kind, **only)):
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


def test_an_interrupt_arrives_in_a_context_that_an_ended_run_left_behind():
    wakeline.instrument()
    with wakeline.agent("earlier"):
        left = copy_context()
    assert list(everywhere(lambda: left.copy().run(function), TooLong))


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


def chat():
    client = Server(chat_reply()).openai()
    return lambda: client.chat.completions.create(model=GPT, messages=HELLO)


def stream():
    client = Server(Events(chat_chunks())).openai()
    return lambda: list(client.chat.completions.create(model=GPT, messages=HELLO, stream=True))


def bare_requests():
    client = Server(chat_reply()).http_client(http_of("openai"))

    def work():
        client.post("http://localhost/v1/chat/completions", json={"model": GPT, "messages": HELLO})
        client.post("http://localhost/orders", json={})

    return work


@pytest.mark.parametrize("make", [chat, stream, bare_requests])
def test_an_interrupt_in_a_request_arrives_and_ends_its_call(make):
    wakeline.instrument(capture_content=True)
    with wakeline.agent("a", budget=wakeline.Budget(cost=1000)) as handle:
        run = live[handle.id]
        for place in everywhere(make(), TooLong, within=is_ours):
            assert (run.reserved_calls, run.reserved_tokens) == (0, 0), place
            assert (scope.current(), sending.get()) == (run.call, None), place


def unnamed(*_):
    raise TooLong


def deleting(number, frame):
    del number, frame
    raise TooLong


def replaced(number, frame):
    signal.signal(number, signal.SIG_IGN)
    unnamed()


def walking(number, frame):
    while frame:
        frame = frame.f_back
    raise TooLong


def naming(number, frame):
    number = signal.Signals(number).name
    raise TooLong(number)


class Timer:
    def expire(self, number, frame):
        raise TooLong

    def __call__(self, number, frame):
        frame = frame.f_back
        raise TooLong


@pytest.mark.parametrize(
    "handler",
    [unnamed, deleting, replaced, walking, naming, partial(walking), Timer().expire, Timer()],
)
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


@contextmanager
def programs_tracer():
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(wakeline.SpanProcessor(store=False))
    try:
        yield provider.get_tracer("program")
    finally:
        provider.shutdown()


@pytest.mark.parametrize("silenced", [False, True])
@pytest.mark.parametrize("step", ["on_start", "on_end"])
def test_an_interrupt_gets_through_our_processor_on_a_span_of_the_program(
    step, silenced, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("opentelemetry.sdk.trace"), "disabled", silenced)

    def is_the_step(frame):
        return is_ours(frame) and frame.f_code.co_name == step

    with programs_tracer() as tracer:
        assert interrupted_at(0, lambda: tracer.start_span("query").end(), TooLong, is_the_step)


def test_the_sdk_still_logs_an_error_as_its_own(caplog):
    try:
        unnamed()
    except TooLong:
        logging.getLogger("opentelemetry.sdk.trace").exception("in %s", "a processor")
    (record,) = caplog.records
    assert (record.message, record.pathname) == ("in a processor", __file__)
    assert record.exc_info[0] is TooLong


# Python discards what is raised in a finaliser.


def half_read_generator():
    items = generator()
    next(items)
    return items


@wakeline.agent
def unread_generator():
    return (item for item in "ab")


@wakeline.tool
def unstarted_coroutine():
    async def work():
        pass

    return work()


def half_read_stream():
    client = Server(Events(chat_chunks())).openai()
    chunks = client.chat.completions.create(model=GPT, messages=HELLO, stream=True)
    next(chunks)
    return chunks


def drop_interrupted(held, handler):
    """Empty the list, and send a signal in the first function of ours that this runs."""

    def profile(frame, event, _):
        if event == "call" and not frame.f_code.co_flags & 0x20 and is_ours(frame):
            sys.setprofile(None)
            signal.raise_signal(signal.SIGUSR1)

    with handled_by(handler):
        try:
            sys.setprofile(profile)
            held.clear()
            gc.collect()
        finally:
            sys.setprofile(None)


@pytest.fixture
def discarded(monkeypatch):
    """What reaches the program's own hook. Nothing is collected unless the test asks."""
    errors = []
    internals.set_limits(monkeypatch, finaliser_patience=600)
    gc.collect()
    monkeypatch.setattr(sys, "unraisablehook", lambda lost: errors.append(lost.exc_value))
    gc.disable()
    yield errors
    gc.enable()
    wakeline.shutdown()


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("kind", [TooLong, TimeoutError, SystemExit, KeyboardInterrupt])
@pytest.mark.parametrize(
    "make", [half_read_generator, unread_generator, unstarted_coroutine, half_read_stream]
)
def test_an_interrupt_arrives_while_a_dropped_call_is_ended(make, kind, discarded):
    error = kind("too long")

    def handler(number, frame):
        raise error

    if make is half_read_stream:
        wakeline.instrument()
    with pytest.raises(kind) as caught:
        drop_interrupted([make()], handler)
    assert caught.value is error
    assert discarded == []


def test_ctrl_c_arrives_while_a_dropped_call_is_ended(discarded):
    with pytest.raises(KeyboardInterrupt):
        drop_interrupted([half_read_generator()], signal.default_int_handler)
    assert discarded == []


def test_an_interrupt_arrives_while_a_weak_container_forgets_a_span(discarded):
    with programs_tracer() as tracer:
        with wakeline.context(user_id="u"):
            held = [tracer.start_span("never ended")]
        # The newest callback runs first. It is all C, so its signal is handled in the next one.
        sender = weakref.ref(held[0], partial(next, map(interrupt_main, [signal.SIGUSR1])))
        with handled_by(unnamed), pytest.raises(TooLong):
            held.clear()
    assert (sender(), discarded) == (None, [])


class Resource:
    def __init__(self, close):
        self.close = close

    def __del__(self):
        self.close()


def test_an_interrupt_that_is_raised_again_skips_no_finaliser_of_the_program(discarded):
    closed = []
    held = [Resource(lambda: closed.append(1)), half_read_generator()]
    held += [Resource(lambda: closed.append(2))]
    with pytest.raises(TooLong):
        drop_interrupted(held, unnamed)
    assert (sorted(closed), discarded) == ([1, 2], [])


def test_the_programs_own_finalisers_and_hook_are_left_alone(discarded):
    hook = sys.unraisablehook
    wakeline.instrument()
    with handled_by(unnamed):
        Resource(partial(signal.raise_signal, signal.SIGUSR1))
    Resource(lambda: 1 / 0)
    assert [type(error) for error in discarded] == [TooLong, ZeroDivisionError]
    wakeline.shutdown()
    assert sys.unraisablehook is hook


def test_an_interrupted_flush_loses_no_span(monkeypatch):
    internals.set_limits(monkeypatch, span_delay=3600)
    wakeline.instrument()
    with wakeline.agent("a") as run:
        wakeline.tool("look")(len)("")

    def handler(number, frame):
        raise TooLong

    with monkeypatch.context() as patch, handled_by(handler), pytest.raises(TooLong):
        internals.spy(patch, "make a span's row", lambda *_: signal.raise_signal(signal.SIGUSR1))
        wakeline.flush()
    assert [span.name for span in wakeline.get_trace(run.id).spans] == ["a", "look"]


def test_a_handlers_value_error_arrives_while_a_runs_row_is_made():
    def handler(number, frame):
        raise ValueError("too long")

    def profile(frame, event, called):
        if event == "c_return" and called is pydantic_core.to_json:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGUSR1)

    wakeline.instrument()
    with handled_by(handler), pytest.raises(ValueError, match="too long"):
        try:
            with wakeline.agent("a"):
                sys.setprofile(profile)
        finally:
            sys.setprofile(None)
