import asyncio
import gc
import importlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest
from fastapi.testclient import TestClient

import wakeline
from tests.events.agents import QUESTION, SUPPORT_KINDS, kinds, lookup, support, text
from tests.support import internals

pytestmark = pytest.mark.usefixtures("wakeline_capture")


def chunk(words):
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "gpt-4o-mini"}
    body = head | {"choices": [{"index": 0, "delta": {"content": words}}]}
    return f"data: {json.dumps(body)}\n\n".encode()


def speaking(pieces):
    """A real client, whose server says these pieces. An async generator gets an async client."""

    async def later():
        async for piece in pieces:
            yield chunk(piece)

    is_async = hasattr(pieces, "__aiter__")
    body = later() if is_async else map(chunk, pieces)
    headers = {"content-type": "text/event-stream"}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=headers, content=body))
    if is_async:
        return openai.AsyncOpenAI(api_key="x", http_client=httpx2.AsyncClient(transport=transport))
    return openai.OpenAI(api_key="x", http_client=httpx2.Client(transport=transport))


@wakeline.agent
def talker(client):
    chunks = client.chat.completions.create(**QUESTION, stream=True)
    return "".join(each.choices[0].delta.content or "" for each in chunks)


@wakeline.agent
async def async_talker(client):
    chunks = await client.chat.completions.create(**QUESTION, stream=True)
    return "".join([each.choices[0].delta.content or "" async for each in chunks])


def test_each_delta_arrives_before_the_model_says_the_next():
    heard = threading.Semaphore(0)

    def model():
        for word in ("one ", "two ", "three"):
            yield word
            assert heard.acquire(timeout=10)

    handle, events = wakeline.stream(talker, speaking(model())), []
    for event in handle.events:
        events.append(event)
        if event.kind == "text.delta":
            assert not handle.done()
            heard.release()
    assert kinds(events) == ["run.started", *["text.delta"] * 3, "model.completed", "run.completed"]
    assert text(events) == handle.result() == "one two three"
    assert {event.run_id for event in events} == {handle.run_id}


async def test_the_same_in_async_code():
    heard = asyncio.Semaphore(0)

    async def model():
        for word in ("one ", "two"):
            yield word
            await asyncio.wait_for(heard.acquire(), 10)

    handle, said = wakeline.stream(async_talker, speaking(model())), []
    async for event in handle.events:
        if event.kind == "text.delta":
            said.append(event.data["text"])
            heard.release()
    assert said == ["one ", "two"]
    assert await handle == handle.result() == "one two"


def test_a_call_that_does_not_stream_gives_one_delta(client):
    handle = wakeline.stream(client.chat.completions.create, **QUESTION)
    events = list(handle.events)
    assert kinds(events) == ["text.delta", "model.completed"]
    assert text(events) == handle.result().choices[0].message.content


@wakeline.agent
async def async_support(question):
    await asyncio.sleep(0)
    return await asyncio.to_thread(support, question)


NESTED_KINDS = ["run.started", *SUPPORT_KINDS, "run.completed"]


@pytest.mark.parametrize("agent", [async_support, lambda question: async_support(question)])
def test_an_async_agent_is_read_from_sync_code(agent):
    handle = wakeline.stream(agent, question="x")
    assert (kinds(handle.events), handle.result()) == (NESTED_KINDS, "found x")


async def test_a_sync_agent_is_read_from_async_code():
    handle = wakeline.stream(support, "x")
    assert [event.kind async for event in handle.events] == SUPPORT_KINDS
    assert await handle == "found x"


async def test_a_coroutine_from_a_plain_function_runs_on_the_callers_loop():
    async def which_loop():
        return asyncio.get_running_loop()

    assert await wakeline.stream(lambda: which_loop()) is asyncio.get_running_loop()


@pytest.mark.parametrize("error", [ValueError("no"), TimeoutError(), SystemExit(3)])
@pytest.mark.parametrize("is_async", [False, True])
async def test_the_exception_is_the_agents_own(error, is_async):
    def fail():
        raise error

    async def fail_later():
        raise error

    handle = wakeline.stream(wakeline.agent(fail_later if is_async else fail))
    assert len([event async for event in handle.events]) == 2
    with pytest.raises(type(error)) as caught:
        await handle
    assert caught.value is error


def test_labels_and_the_parent_run_are_those_of_a_direct_call():
    with wakeline.context(conversation_id="chat-1"), wakeline.agent("outer") as outer:
        handle = wakeline.stream(support)
        lookup("not part of the stream")
        events = list(handle.events)
    assert kinds(events) == SUPPORT_KINDS
    assert (events[0].data["parent_run_id"], events[0].conversation_id) == (outer.id, "chat-1")


def test_an_outer_stream_hears_an_inner_one():
    outer = wakeline.stream(wakeline.agent("outer")(lambda: kinds(wakeline.stream(support).events)))
    assert (kinds(outer.events), outer.result()) == (NESTED_KINDS, SUPPORT_KINDS)


def check_each_saw_its_own(results):
    for number, (events, run_id) in enumerate(results):
        assert text(events) == f"{number} and {number}"
        assert [e.data["tool"] for e in events if e.kind == "tool.completed"] == [f"t{number}"]
        assert {e.data.get("parent_run_id") for e in events} == {None, run_id}
        assert len({event.run_id for event in events}) == 2
        assert len(events) == 9


def test_100_threads_each_see_their_own_events():
    together = threading.Barrier(100, timeout=60)

    @wakeline.agent
    def agent(number):
        def model():
            yield f"{number} and "
            together.wait()
            yield str(number)

        talker(speaking(model()))
        pool.submit(wakeline.tool(f"t{number}")(lambda: None)).result()

    with ThreadPoolExecutor(4) as pool:
        handles = [wakeline.stream(agent, number) for number in range(100)]
        check_each_saw_its_own([(list(each.events), each.run_id) for each in handles])


async def test_100_tasks_each_see_their_own_events():
    together = asyncio.Barrier(100)

    @wakeline.agent
    async def agent(number):
        async def model():
            yield f"{number} and "
            await together.wait()
            yield str(number)

        await asyncio.create_task(async_talker(speaking(model())))
        await asyncio.to_thread(wakeline.tool(f"t{number}")(lambda: None))

    async def read(handle):
        return [event async for event in handle.events], handle.run_id

    handles = [wakeline.stream(agent, number) for number in range(100)]
    check_each_saw_its_own(await asyncio.gather(*map(read, handles)))


def test_a_slow_reader_gets_fewer_deltas_and_all_the_text():
    join_after = internals.limit("stream_join_after")
    words = [f"{number} " for number in range(join_after + 500)]
    handle = wakeline.stream(talker, speaking(words))
    reply = handle.result(timeout=60)
    events = list(handle.events)
    assert text(events) == reply == "".join(words)
    assert len(events) < join_after + 10
    assert handle.events.dropped == 0


def test_past_its_limit_a_stream_drops_the_oldest_events_and_says_so(monkeypatch, caplog):
    internals.set_limits(monkeypatch, stream_events=10)
    handle = wakeline.stream(wakeline.agent("busy")(lambda: [lookup(n) for n in range(50)]))
    assert len(handle.result(timeout=60)) == 50
    events = list(handle.events)
    assert (len(events), events[-1].kind) == (10, "run.completed")
    assert handle.events.dropped == internals.drops()["events"] == 92
    assert "too far behind" in caplog.text


def test_unread_text_is_bounded_too(monkeypatch):
    internals.set_limits(monkeypatch, stream_characters=1000)
    handle = wakeline.stream(talker, speaking(["x" * 400] * 10))
    assert len(handle.result(timeout=60)) == 4000
    assert len(text(handle.events)) == 800


def test_a_reader_may_stop_and_go_on_later():
    handle = wakeline.stream(support, "x")
    for _ in handle.events:
        break
    assert handle.result() == "found x"
    assert kinds(handle.events) == SUPPORT_KINDS[1:]


async def test_a_run_outlives_its_handle():
    done = asyncio.Event()
    wakeline.on("run.completed", lambda _: done.set())
    wakeline.stream(wakeline.agent("forgotten")(asyncio.sleep), 0.01)
    gc.collect()
    await asyncio.wait_for(done.wait(), 10)


@pytest.mark.parametrize("how", ["cancel", "timeout"])
async def test_cancelling_the_handle_cancels_an_async_run(how):
    handle = wakeline.stream(wakeline.agent("sleeper")(asyncio.sleep), 60)
    await anext(handle.events)
    if how == "cancel":
        assert handle.cancel()
    else:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(handle, 0.01)
    assert [event.kind async for event in handle.events] == ["run.aborted"]
    with pytest.raises(asyncio.CancelledError):
        await handle
    assert not handle.cancel()


async def test_cancelling_at_once_runs_nothing(wakeline_capture):
    handle = wakeline.stream(async_support, "x")
    handle.cancel()
    with pytest.raises(asyncio.CancelledError):
        await handle
    assert wakeline_capture.spans == []


@pytest.mark.parametrize("is_agent", [True, False])
def test_cancelling_the_handle_stops_sync_code_at_its_next_call(is_agent):
    waiting, go, ran = threading.Event(), threading.Event(), []

    def job():
        waiting.set()
        go.wait(10)
        wakeline.tool("next")(ran.append)(1)

    with wakeline.agent("outer") as outer:
        handle = wakeline.stream(wakeline.agent(job) if is_agent else job)
        waiting.wait(10)
        with pytest.raises(TimeoutError):
            handle.result(timeout=0)
        handle.cancel()
        go.set()
        with pytest.raises(wakeline.RunAborted):
            handle.result()
        lookup("the caller goes on")
    report = wakeline.inspect(outer.id)
    assert (ran, report.run.status) == ([], "completed")
    assert [run.status for run in wakeline.list_runs(agent="job")] == ["aborted"] * is_agent


async def test_a_wait_that_would_deadlock_the_loop_is_refused():
    handle = wakeline.stream(async_support, "x")
    for wait in (handle.result, lambda: list(handle.events)):
        with pytest.raises(RuntimeError, match="await handle"):
            wait()
    assert await handle == "found x"


def test_what_cannot_be_streamed_is_refused():
    with pytest.raises(ValueError, match=r"stream\(agent, question\)"):
        wakeline.stream(support())
    with pytest.raises(ValueError, match="generator"):
        wakeline.stream(wakeline.agent("lazy")(lambda: (yield)))


def test_the_browser_example_serves_the_answer(model_url, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model_url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    with TestClient(importlib.import_module("examples.stream_to_browser").app) as browser:
        assert "EventSource" in browser.get("/").text
        reply = browser.get("/ask", params={"question": "Hello?"})
    assert reply.headers["content-type"].startswith("text/event-stream")
    *lines, _end = (line[6:] for line in reply.text.splitlines() if line.startswith("data: "))
    events = [wakeline.Event.model_validate_json(line) for line in lines]
    assert text(events).startswith("Hello! I am a scripted model")
    assert (events[0].kind, events[-1].kind) == ("run.started", "run.completed")
