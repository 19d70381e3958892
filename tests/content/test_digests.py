import os
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from decimal import Decimal
from types import MappingProxyType

import pytest

from wakeline.content.digests import digest

KEY = b"k" * 32


class Money:
    __slots__ = ("_cents",)

    def __init__(self, cents):
        self._cents = cents


class Account:
    def __init__(self, number):
        self.number = number
        self.lock = threading.Lock()


@dataclass
class Login:
    password: str = field(repr=False)


@pytest.mark.parametrize("exact", [False, True])
def test_equal_values_have_one_digest(exact):
    one = {"a": 1, "b": [{"x": 1.0, "y": Account(1)}], "c": {1, 2}}
    two = {"c": {2, 1}, "b": ({"y": Account(1), "x": 1},), "a": 1}
    assert digest(one, KEY, exact=exact) == digest(two, KEY, exact=exact)


@pytest.mark.parametrize("exact", [False, True])
def test_different_values_have_different_digests(exact):
    values = [
        *(None, "None", True, 1, "1", 1.5, b"1", Decimal("1.5"), [], {}, set(), "\ud800", "\ud801"),
        *(["a", "b"], ["a,s1:b"], [["a"], "b"], {1: 1}, {"1": 1}, {"token": "a"}, {"token": "b"}),
        *(Money(1), Money(2), Account(1), Account(2), Login("a"), Login("b"), int, str),
    ]
    assert len({digest(value, KEY, exact=exact) for value in values}) == len(values)


def test_the_key_matters():
    assert digest("a", KEY) != digest("a", b"other")


def test_another_process_agrees():
    value = "{'tags': {'a', 'b', 'c', 'd'}, 'thing': object()}"
    code = f"from wakeline.content.digests import digest; print(digest({value}, {KEY}))"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == digest(eval(value), KEY)


def test_a_client_counts_by_its_type_alone():
    openai = pytest.importorskip("openai")
    fresh, used = openai.OpenAI(api_key="a"), openai.OpenAI(api_key="a")
    assert used.chat
    assert digest(fresh, KEY, exact=True) == digest(used, KEY, exact=True)


@pytest.mark.parametrize("make", ["".join, list, lambda items: dict(enumerate(items))])
def test_an_exact_digest_sees_one_change_in_a_huge_value(make):
    items = ["a"] * 50_000
    changed = [*items[:25_001], "b", *items[25_002:]]
    assert digest(make(items), KEY, exact=True) != digest(make(changed), KEY, exact=True)


def test_an_endless_value_is_sampled_or_refused():
    value = circular = []
    circular.append(circular)
    for _ in range(5000):
        value = [value, value]
    assert len(digest(value, KEY)) == len(digest(circular, KEY, exact=True)) == 32
    with pytest.raises(ValueError, match="100 levels"):
        digest(value, KEY, exact=True)


@pytest.mark.parametrize(
    "value", [{}, {"b": "é\ud800", "a": -1, "ab": None, "a=": True}, {"a": "x" * 5000}, {"a": 1.0}]
)
def test_a_dict_has_the_digest_of_any_equal_mapping(value):
    assert digest(value, KEY) == digest(MappingProxyType(value), KEY)
