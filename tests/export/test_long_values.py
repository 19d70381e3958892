"""No exported value is longer than Jaeger can index."""

import json

import pytest
from opentelemetry import trace

import wakeline
from tests.support.receiver import HttpReceiver

LIMIT = 60_000


@pytest.fixture
def receiver():
    with HttpReceiver() as receiver:
        wakeline.instrument(endpoint=receiver.url, capture_content=True, metrics=False)
        yield receiver


def exported(receiver, value):
    """The value as it arrives on a span, which must be as it arrives on an event."""
    with trace.get_tracer("host").start_span("s", attributes={"v": value}) as span:
        span.add_event("e", {"v": value})
    assert wakeline.flush()
    [span] = receiver.spans()
    assert span.attributes[0] == span.events[0].attributes[0]
    return span.attributes[0].value


@pytest.mark.parametrize("letter", ["a", "é", "語", "😀", '"'])
def test_content_stays_json_and_the_store_keeps_all_of_it(letter, receiver):
    page = {"title": "Refunds", "text": letter * 70_000, "next": 2}
    with wakeline.agent("reader"):
        wakeline.tool("read")(lambda: page)()
    assert wakeline.flush()
    key = "gen_ai.tool.call.result"
    [sent] = [p.value.string_value for s in receiver.spans() for p in s.attributes if p.key == key]
    assert LIMIT * 0.9 < len(sent.encode()) <= LIMIT
    result = json.loads(sent)
    assert result == page | {"text": letter * (len(result["text"]) - 11) + "[shortened]"}
    [stored] = [e for e in wakeline.inspect("last").executions if e.name == "read"]
    assert json.loads(stored.attributes[key]) == page


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a" * LIMIT, "a" * LIMIT),
        ("a" * (LIMIT + 1), "a" * (LIMIT - 11) + "[shortened]"),
        ("語" * LIMIT, "語" * ((LIMIT - 11) // 3) + "[shortened]"),
        ("[" * 2 * LIMIT, "[" * (LIMIT - 11) + "[shortened]"),
    ],
    ids=["fits", "one more", "wide", "not json"],
)
def test_plain_text_is_cut_between_characters(text, expected, receiver):
    assert exported(receiver, text).string_value == expected


def test_a_list_is_cut_by_the_size_of_its_json(receiver):
    numbers = [1 / (3 + n) for n in range(4000)]  # 44,000 bytes as protobuf
    values = exported(receiver, numbers).array_value.values
    sent = [value.string_value or value.double_value for value in values]
    assert len(json.dumps(sent, separators=(",", ":"))) <= LIMIT
    assert (sent[0], sent[-1], sent.count("[shortened]")) == (numbers[0], numbers[-1], 1)
