import base64
import copy
import io
import json
import threading
from collections import defaultdict, namedtuple
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum

import pydantic
import pytest
from hypothesis import given, seed
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from wakeline._runtime.settings import settings
from wakeline.content.rendering import MAX_LENGTH, redacted, render, render_recurring, render_text

KEY = "sk-proj-" + "a1B2" * 10


@pytest.fixture(autouse=True)
def default_settings():
    yield
    settings.reset()


def parsed(value):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(render(value).encode(), parse_constant=refuse)


def message(text, role="user", **rest):
    return {"role": role, "parts": [{"type": "text", "content": text}], **rest}


class Hostile:
    def __repr__(self):
        raise RuntimeError

    def __getattribute__(self, name):
        raise RuntimeError


def test_records_and_common_types_become_json():
    @dataclass
    class Line:
        price: Decimal
        margin: float = field(repr=False)

    class Order(pydantic.BaseModel):
        lines: list[Line]
        placed: datetime
        pin: pydantic.SecretStr

    order = Order(
        lines=[Line(Decimal("1.50"), 0.2)], placed=datetime(2026, 1, 2, tzinfo=UTC), pin="1"
    )
    rest = Enum("Size", {"BIG": "big"}).BIG, namedtuple("Point", "x y")(1, 2), {3}, float("nan")
    assert parsed([order, *rest, {1: None}]) == [
        {"lines": [{"price": "1.50"}], "placed": "2026-01-02T00:00:00+00:00", "pin": "<SecretStr>"},
        *("big", {"x": 1, "y": 2}, [3], "nan", {"1": None}),
    ]


def test_only_the_offending_part_becomes_a_placeholder():
    value = {"ok": 1, "lock": threading.Lock(), "bad": Hostile(), "raw": b"abc", "big": 10**5000}
    value["me"] = value
    assert parsed(value) == {
        "ok": 1,
        "lock": "<lock>",
        "bad": "<Hostile>",
        "raw": "[binary, 3 bytes]",
        "big": "<int>",
        "me": "[circular]",
    }


@pytest.mark.parametrize("wrap", [lambda v: [v, v], lambda v: {"a": v, "b": v}, lambda v: (v, v)])
def test_a_value_that_doubles_at_each_of_5000_levels_is_cut(wrap):
    value = "leaf"
    for _ in range(5000):
        value = wrap(value)
    text = render(value)
    assert len(text) <= MAX_LENGTH
    assert "[shortened]" in text
    assert json.loads(text)


def test_nothing_is_consumed():
    numbers, file, counts = iter([1, 2]), io.StringIO("text"), defaultdict(int)
    render([numbers, file, counts])
    assert (list(numbers), file.read(), counts) == ([1, 2], "text", {})


@pytest.mark.parametrize(
    "name", ["api_key", "X-Api-Key", "dbPassword", "Authorization", "access_token", "Cookie"]
)
def test_credentials_are_masked_by_name(name):
    assert parsed({"a": [{name: "hunter2"}, (name, "hunter2")]}) == {
        "a": [{name: "[masked]"}, [name, "[masked]"]]
    }


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"use {KEY} here", "use [masked] here"),
        (f"first line\n{KEY}", "first line\n[masked]"),
        ("AKIA" + "A1" * 8, "[masked]"),
        ("ghp_" + "a1" * 18, "[masked]"),
        ("AIza" + "a1-" * 12, "[masked]"),
        ("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln", "[masked]"),
        ("Authorization: Bearer abc123", "Authorization: Bearer [masked]"),
        ("postgresql://me:p@ss@db/x", "postgresql://me:[masked]@db/x"),
        ("https://api.example/v1?key=abcdefgh12&q=1", "https://api.example/v1?key=[masked]&q=1"),
        ('{"password": "two words", "n": 1}', '{"password": "[masked]", "n": 1}'),
        ("OPENAI_API_KEY=abcd1234", "OPENAI_API_KEY=[masked]"),
        ("-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----\nx", "[masked]\nx"),
    ],
)
def test_credentials_are_masked_by_shape(text, masked):
    assert parsed({text: [text]}) == {masked: [masked]}
    assert render_text(text) == masked


def test_what_only_resembles_a_credential_is_kept():
    value = {
        "max_tokens": 5,
        "key": "colour",
        "text": "the task-force-on-long-hyphenated-words at https://example.com:8080/a@b",
        "properties": {"password": {"type": "string"}},
    }
    assert parsed(value) == value


def test_a_client_shows_only_its_type():
    openai = pytest.importorskip("openai")
    assert parsed({"client": openai.OpenAI(api_key="plain")}) == {"client": "<OpenAI>"}


def test_media_becomes_its_type_and_size():
    png = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(5_999_992)).decode()
    assert parsed([f"see data:image/png;base64,{png} there", png]) == [
        "see [image/png, 6000000 bytes] there",
        "[image/png, 6000000 bytes]",
    ]


def test_the_hook_sees_values_and_keys_but_cannot_break_the_message_format():
    settings.redact = lambda text: "*"
    assert parsed([message("hi"), {"ann": 1, "bob": 2}]) == [message("*"), {"*": 1, "* (2)": 2}]


@pytest.mark.parametrize("hook", [lambda text: {}[text], lambda text: None])
def test_content_is_withheld_when_the_hook_fails(hook, caplog):
    settings.redact = hook
    assert parsed([message("private")]) == [message("[withheld]")]
    assert "private" not in caplog.text


@pytest.mark.parametrize("offset", range(0, 1500, 97))
def test_a_cut_never_exposes_part_of_what_would_be_hidden(offset):
    settings.max_attribute_length = 200
    settings.redact = lambda text: text.replace("ann@example.com", "")
    text = render("." * offset + f" {KEY} " + "ann@example.com" * 500)
    assert "ann" not in text
    assert "sk-" not in text


@pytest.mark.parametrize("limit", [200, 512, 4096, None])
def test_a_long_conversation_keeps_its_shape_and_both_ends(limit):
    settings.max_attribute_length = limit
    history = [message(f"turn {n} " + 'é"' * 600, finish_reason="stop") for n in range(300)]
    kept = parsed(history)
    assert len(render(history)) <= (limit or MAX_LENGTH)
    assert "[shortened]" in render(history)
    for item in kept:
        assert list(item) == ["role", "parts", "finish_reason"]
        assert [list(part) for part in item["parts"]] == [["type", "content"]]
    if limit in (4096, None):
        assert kept[0]["parts"][0]["content"].startswith("turn 0 ")
        assert kept[-1]["parts"][0]["content"].startswith("turn 299 ")


def test_redacted_data_ignores_the_limit_on_attributes():
    settings.max_attribute_length = 50
    assert redacted({"note": "x" * 99, "token": "t"}) == {"note": "x" * 99, "token": "[masked]"}


def nested(leaves, keys):
    return st.recursive(
        leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=25
    )


LONG_TEXT = st.builds(str.__mul__, st.text(st.characters(), max_size=5), st.integers(0, 400))
ANYTHING = nested(
    st.none()
    | st.integers()
    | st.floats()
    | LONG_TEXT
    | st.binary()
    | st.dates()
    | st.just("\ud800"),
    st.text(max_size=5) | st.integers() | st.sampled_from(["role", "parts", "type", "token"]),
)
WORDS = st.text('ab"\\\n é', max_size=30)
PLAIN = nested(st.none() | st.booleans() | st.integers() | WORDS, WORDS)


@seed(1)
@hypothesis_settings(max_examples=200, deadline=None, database=None)
@given(ANYTHING, st.integers(2, 2000))
def test_any_value_gives_valid_json_within_any_limit_and_is_left_unchanged(value, limit):
    before = copy.deepcopy(value)
    settings.max_attribute_length = None
    whole = render(value)
    settings.max_attribute_length = limit
    text = render(value)
    parsed(value)
    assert len(text) <= limit
    assert text == whole or "[shortened]" in text or limit < 13
    assert text == whole or len(whole) > limit or limit < 13
    assert repr(value) == repr(before)


@seed(2)
@hypothesis_settings(max_examples=50, deadline=None, database=None)
@given(PLAIN)
def test_json_data_within_the_limits_comes_back_equal(value):
    assert parsed(value) == redacted(value) == value


PIECES = [
    *("text", "api_key", "token", "=", ": ", "\n", '"', "é", "\ud800", "night", "x" * 40, KEY),
    *("data:image/png;base64,AAAA", "iVBORw0KGg" + "A" * 200, "https://me:pw@host"),
]
TRICKY_TEXT = st.lists(st.sampled_from(PIECES), max_size=3).map("".join)
TRICKY = st.recursive(
    TRICKY_TEXT | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TRICKY_TEXT, inner, max_size=3),
    max_leaves=6,
)


@seed(1)
@hypothesis_settings(max_examples=300, deadline=None)
@given(TRICKY)
def test_a_hook_that_changes_nothing_changes_nothing(value):
    """Without a hook, plain data takes a shorter way."""
    settings.redact = None
    without = render(value)
    settings.redact = lambda text: text
    assert render(value) == without


def test_a_recurring_value_follows_every_change_of_it_and_of_the_settings():
    tool = {"name": "find", "description": "x" * 200, "default": 1}
    for change in ({}, {"default": True}, {"default": 1.0}, {"token": KEY}, {"a": Decimal(1)}):
        changed = [tool | change]
        for limit, hook in (None, None), (None, str.upper), (300, None), (99, None), (None, None):
            settings.max_attribute_length, settings.redact = limit, hook
            assert render_recurring(changed) == render_recurring(changed) == render(changed)


def test_redacted_data_is_a_copy():
    value = {"parts": [{"content": "before"}]}
    data = redacted(value)
    value["parts"][0]["content"] = "after"
    assert data == {"parts": [{"content": "before"}]}


def test_a_secret_is_masked_each_time_that_a_growing_conversation_is_sent():
    conversation = [message("Hello")]
    assert parsed(conversation) == conversation
    conversation.append(message(f"Use {KEY}"))
    for _ in range(2):
        assert parsed(conversation) == [message("Hello"), message("Use [masked]")]
