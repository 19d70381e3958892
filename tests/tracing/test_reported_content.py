"""Retrievals, the messages of a hand-made model call, and what an agent yields."""

import json
import weakref

import pytest

import wakeline

KEY = "sk-" + "a1" * 12


@pytest.fixture(autouse=True)
def content():
    wakeline.instrument(capture_content=True)


def only(kind):
    [span] = [span for span in wakeline.get_trace("last").spans if span.kind == kind]
    return span


def test_a_decorated_retrieval_follows_the_conventions(wakeline_capture):
    @wakeline.retrieval("handbook")
    def search(tenant, query):
        return ["Five days.", {"id": "d2", "score": 0.5}, ("Ask us.", 0.25)]

    with wakeline.agent("rag"):
        assert len(search("acme", f"refunds {KEY}")) == 3
    span = wakeline_capture.spans[0]
    assert (span.name, span.kind.name) == ("retrieval handbook", "CLIENT")
    assert span.attributes["gen_ai.operation.name"] == "retrieval"
    assert span.attributes["gen_ai.data_source.id"] == "handbook"
    assert span.attributes["wakeline.retrieval.count"] == 3


async def test_a_retrieval_records_its_query_and_documents():
    @wakeline.retrieval
    async def search(question):
        return ["Five days.", {"id": "d2", "score": 0.5}, ("Ask us.", 0.25)]

    with wakeline.agent("rag") as run:
        await search(f"refunds {KEY}")
    [found] = wakeline.inspect(run.id).executions
    assert (found.kind, found.name, run.trace.run.tool_calls) == ("retrieval", "search", 0)
    assert found.attributes["gen_ai.retrieval.query.text"] == "refunds [masked]"
    assert json.loads(found.attributes["gen_ai.retrieval.documents"]) == [
        {"content": "Five days."},
        {"id": "d2", "score": 0.5},
        {"content": "Ask us.", "score": 0.25},
    ]


def test_with_content_off_only_the_number_of_documents_is_kept():
    wakeline.instrument(capture_content=False)

    @wakeline.agent
    def rag():
        with wakeline.retrieval("handbook", query="private") as call:
            call.documents(["private"])
            with pytest.raises(wakeline.ConfigurationError, match="takes a list"):
                call.documents(iter(["private"]))
        with wakeline.model("local") as call:
            call.messages(input="private", output="private")
        yield "private"

    list(rag())
    assert only("retrieval").attributes["wakeline.retrieval.count"] == 1
    assert "private" not in wakeline.get_trace("last").to_json()


def test_messages_of_a_model_block():
    asked = {"id": "c1", "function": {"name": "find", "arguments": '{"order": 17}'}}
    history = [
        f"Use {KEY}",
        {"role": "assistant", "content": None, "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "c1", "content": "shipped"},
        {"role": "user", "content": [{"type": "text", "text": "So?"}]},
        {"role": "user", "parts": [{"type": "text", "content": "Well?"}]},
    ]
    with wakeline.agent("a"), wakeline.model("local") as call:
        call.messages(input=history)
        history.clear()
        call.messages(output="It has shipped.")

    def said(role, text):
        return {"role": role, "parts": [{"type": "text", "content": text}]}

    find = {"type": "tool_call", "id": "c1", "name": "find", "arguments": {"order": 17}}
    result = {"type": "tool_call_response", "id": "c1", "response": "shipped"}
    found = only("model").attributes
    assert json.loads(found["gen_ai.input.messages"]) == [
        said("user", "Use [masked]"),
        {"role": "assistant", "parts": [find]},
        {"role": "tool", "parts": [result]},
        said("user", "So?"),
        said("user", "Well?"),
    ]
    assert json.loads(found["gen_ai.output.messages"]) == [
        said("assistant", "It has shipped.") | {"finish_reason": "stop"}
    ]


@wakeline.agent
def speak(items):
    yield from items


def output_of(items):
    for _ in speak(items):
        pass
    return wakeline.get_trace("last").output


def test_yielded_text_is_joined_before_it_is_masked():
    assert output_of(["Use ", KEY[:9], KEY[9:], " now"]) == "Use [masked] now"
    assert output_of([]) is None


async def test_an_async_agent_that_is_left_early_has_what_it_yielded():
    @wakeline.agent
    async def count():
        state = {}
        for state["n"] in range(9):
            yield state

    items = count()
    await anext(items), await anext(items)
    await items.aclose()
    assert wakeline.get_trace("last").output == [{"n": 0}, {"n": 1}]


def test_a_long_stream_is_cut_and_keeps_its_last_event():
    text = output_of("word " * 200 for _ in range(2000))
    assert len(text) <= 262_144
    assert "[shortened]" in text
    events = output_of({"n": n} for n in range(5000))
    assert (events[0], events[-2:]) == ({"n": 0}, ["[shortened]", {"n": 4999}])


def test_yielded_items_are_not_held():
    class Chunk:
        pass

    items = speak(Chunk() for _ in range(5000))
    seen = [weakref.ref(next(items)) for _ in range(4000)]
    assert sum(each() is not None for each in seen) <= 1
    items.close()
