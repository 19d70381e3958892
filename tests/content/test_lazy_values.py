"""Looking at an argument or a result never loads, consumes or changes it."""

import configparser
import hashlib
import io
import json
import re
import sqlite3
import threading
import types
from collections import ChainMap, OrderedDict, UserDict, defaultdict, deque, namedtuple
from collections.abc import Mapping, Set
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import PurePosixPath

import pydantic
import pytest
from sqlalchemy import ForeignKey, create_engine, delete, event, orm

import wakeline
from tests.content.approving import assert_approved_alone
from wakeline.content.digests import digest
from wakeline.content.rendering import render

KEY = b"k" * 32
touched = []


def touch(*_):
    touched.append(True)
    return iter(())


def lazy(*bases, names, **members):
    return type("Lazy", bases, dict.fromkeys(names.split(), touch) | members)


@dataclass(init=False)
class Computed:
    total: int = property(touch)


@dataclass(init=False, slots=True)
class Fetched:
    total: int
    __getattr__ = touch


class Query:
    def __init__(self, where):
        self.where, self.rows = where, None

    fetch = __iter__ = __len__ = __repr__ = touch

    def __getstate__(self):
        self.fetch()
        return vars(self)


class Proxy:
    __class__ = __dict__ = property(touch)
    __getattr__ = __reduce__ = touch
    __slots__ = ("target",)

    def __init__(self, target):
        self.target = target


LAZY = {
    "property": Computed,
    "getattr": Fetched,
    "query": lambda: Query("a"),
    "proxy": lambda: Proxy("loaded"),
    "proxy as a key": lambda: {Proxy("loaded"): 1},
    "mapping": lazy(Mapping, names="__iter__ __len__ __getitem__"),
    "set": lazy(Set, names="__iter__ __len__ __contains__"),
    "dict": lambda: lazy(dict, names="__iter__ __len__ __getitem__ items")(a=1),
    "list": lambda: lazy(list, names="__iter__ __len__ __getitem__")([1]),
    "view": lambda: types.MappingProxyType(lazy(Mapping, names="__iter__ __len__ __getitem__")()),
    "module": lambda: lazy(types.ModuleType, names="__getattr__")("heavy"),
    "getattribute": lazy(names="__getattribute__"),
}


def through_a_gate(value):
    wakeline.instrument(capture_content=True, approver=lambda _: True)
    with wakeline.agent("clerk"):
        assert wakeline.tool(lambda given: given)(value) is value
        assert wakeline.tool("gated", approval=True)(lambda given: given)(value) is value


@pytest.mark.parametrize("kind", LAZY)
def test_none_of_a_values_own_code_runs(kind):
    value = LAZY[kind]()
    touched.clear()
    through_a_gate(value)
    assert touched == []


def test_a_pickling_hook_neither_reads_nor_changes_its_object():
    class Upload:
        def __init__(self):
            self.file, self.notes = io.BytesIO(b"data"), ["kept"]

        def __getstate__(self):
            self.notes.clear()
            return {"data": vars(self).pop("file").read()}

    upload, numbers, counts = Upload(), iter([1, 2]), defaultdict(int)
    through_a_gate([upload, numbers, counts])
    assert (upload.file.read(), upload.notes) == (b"data", ["kept"])
    assert (list(numbers), counts) == ([1, 2], {})


def test_an_approval_tells_lazy_values_apart_or_refuses_them():
    values = [Query("a"), Query("b"), Proxy("a"), Proxy("b")]
    assert len({digest(value, KEY, exact=True) for value in values}) == len(values)
    for unreadable in Proxy(lambda: "a"), Query(sqlite3.connect(":memory:").cursor()):
        with pytest.raises(ValueError, match="without running its code"):
            digest(unreadable, KEY, exact=True)


class Base(orm.MappedAsDataclass, orm.DeclarativeBase): ...


class Order(Base):
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    buyer: orm.Mapped[int] = orm.mapped_column(ForeignKey("buyers.id"), init=False)


class Buyer(Base):
    __tablename__ = "buyers"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    orders: orm.Mapped[list[Order]] = orm.relationship()


@pytest.fixture
def engine():
    engine = create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session, session.begin():
        session.add_all([Buyer(1, [Order(1)]), Buyer(2, [])])
    yield engine
    engine.dispose()


def test_a_row_runs_no_sql(engine):
    @wakeline.tool(approval=True)
    def same(buyer) -> Buyer:
        return buyer

    with orm.Session(engine) as session:
        buyer, statements = session.get(Buyer, 1), []
        event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
        through_a_gate(buyer)
        assert same(buyer) is buyer
        assert json.loads(render(buyer)) == {"id": 1, "orders": "[not loaded]"}
        assert statements == []


def test_an_expired_row_has_one_digest_in_any_session_and_not_another_rows(engine):
    def expired(number):
        with orm.Session(engine) as session:
            buyer = session.get(Buyer, number)
            session.commit()
            return digest(buyer, KEY, exact=True)

    assert expired(1) == expired(1) != expired(2)


def test_an_approval_tells_statements_apart(engine):
    wakeline.instrument()
    statements = {number: delete(Order).where(Order.id == number) for number in (1, 2)}
    assert_approved_alone(statements.get)


@dataclass(slots=True)
class Line:
    price: Decimal
    note: str = field(init=False)


class Cart(pydantic.BaseModel, extra="allow"):
    owner: str


class Account:
    def __init__(self):
        self.number, self.lock = 7, threading.Lock()


class Cached(Account):
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "lock"}


DATA = [
    {"a": [1, 2.5, None, True, "é", b"x", (1,), {2, 3}, frozenset("a"), deque([1])]},
    [OrderedDict(a=1), defaultdict(int, a=1), UserDict(a=1), ChainMap({"a": 1}, {"a": 2, "b": 3})],
    [date(2026, 1, 2), PurePosixPath("/a"), range(3), Enum("Size", "BIG").BIG, {1: 2}.keys()],
    [Line(Decimal("1.5")), Cart(owner="a", more=1), namedtuple("Point", "x y")(1, 2)],
    [types.SimpleNamespace(a=1), Account(), Cached(), io.BytesIO(b"a"), KeyError("a"), json, int],
]


def test_digests_of_data_are_those_of_the_first_release():
    """Approvals that are pending in a stored run are matched by them."""
    assert [digest(value, KEY, exact=True) for value in DATA] == [
        "a5568010a7e92ac5e8cba45fc7c4a291",
        "6a6e565bd98411b28d101ef6dc32d590",
        "9edb72d4a83acb2c1fbc6e738a5c6c48",
        "5343acad71527275ccbab4511de9113e",
        "2be46ffb5592d7cd1a39fcb83a112f0b",
    ]


class Picture:
    """Its value is in C, as an image's is, and its hook reads that through a method."""

    def __init__(self, number):
        self.pixels = hashlib.md5(bytes([number]))

    def to_bytes(self):
        return self.pixels.digest()

    def __getstate__(self):
        return self.to_bytes()


class Label:
    def __init__(self, number):
        self._text = str(number)

    text = property(lambda self: self._text)

    def __getstate__(self):
        return {"text": getattr(self, "text", None)}


def row_of(number):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute("select ?", [number]).fetchone()


def settings_of(number):
    parser = configparser.ConfigParser()
    parser["service"] = {"port": number}
    return parser


EVERYDAY = {
    "state in C": Picture,
    "a hook with a default": Label,
    "url": lambda number: pydantic.HttpUrl(f"https://shop.example/{number}"),
    "pattern": lambda number: re.compile(str(number)),
    "row": row_of,
    "settings": settings_of,
}


@pytest.mark.parametrize("kind", EVERYDAY)
def test_an_approval_is_for_that_value_and_no_other(kind):
    wakeline.instrument()
    assert_approved_alone(EVERYDAY[kind])


def test_the_standard_librarys_settings_are_shown():
    assert json.loads(render(settings_of(1))) == {"DEFAULT": {}, "service": {"port": "1"}}
