"""An approval is for one tool and one set of values, and the person is shown them."""

import datetime
import functools
import hashlib
import ipaddress
import os
import random
import re
import socket
import sqlite3
import subprocess
import sys
import time
import uuid
from collections import OrderedDict, namedtuple
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import make_dataclass
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath

import pydantic
import pytest
import sqlalchemy.orm

import wakeline
from tests.content.approving import assert_approved_alone
from tests.support.commands import cli
from tests.support.providers import http_of
from wakeline import Approval


class Cents(int):
    def __new__(cls, amount, currency):
        made = super().__new__(cls, amount)
        made.currency = currency
        return made


class Draft(pydantic.BaseModel):
    _to: int = 0

    def to(self, number):
        self._to = number
        return self


class Payee:
    def __init__(self, number):
        self.number, self.password = number, "hunter2"

    def pay(self): ...


def entry(number):
    Path("files").mkdir(exist_ok=True)
    Path(f"files/{number}").touch()
    with os.scandir("files") as entries:
        return next(each for each in entries if each.name == str(number))


def row(number):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute("select ? as amount", [number]).fetchone()


def fetched(number):
    engine = sqlalchemy.create_engine("sqlite://")
    with engine.connect() as connection:
        found = connection.execute(sqlalchemy.text(f"select {number} as amount")).one()
    engine.dispose()
    return found


class Prices(Mapping):
    __getitem__ = __iter__ = __len__ = pytest.fail

    def __init__(self):
        self.currency, self._prices = "EUR", {"tea": 3}


COLOURS, SIZES = Enum("Colour", "RED BLUE"), Enum("Size", "BIG SMALL")
ALIKE = {
    "tuple": lambda number: {"to": ((1, 2), [1, 2])[number - 1]},
    "directory entry": entry,
    "row mapping": lambda number: fetched(number)._mapping,
    "headers": lambda number: http_of("openai").Headers({"to": str(number)}),
    "values": lambda number: {"a": number}.values(),
    "match": lambda number: re.match(r"\d", str(number)),
    "enum": lambda number: (COLOURS.RED, SIZES.BIG)[number - 1],
    "path or number": lambda number: (Decimal(1), PurePosixPath("1"))[number - 1],
    "subclass": lambda number: Cents(5, ("EUR", "JPY")[number - 1]),
    "private attribute": lambda number: Draft().to(number),
    "order": lambda number: OrderedDict.fromkeys(("ab", "ba")[number - 1]),
    "closure": lambda number: lambda found: found == number,
    "lambda": lambda number: (lambda found: found > 0, lambda found: found < 0)[number - 1],
    "method": lambda number: Payee(number).pay,
}


@pytest.mark.parametrize("kind", ALIKE)
def test_values_that_look_alike_are_told_apart(kind):
    assert_approved_alone(ALIKE[kind])


RECORDS = [
    namedtuple("Pair", "a b"),
    namedtuple("Pair", "b a"),
    make_dataclass("Pair", ["a", "b"], namespace={"__qualname__": "Sales.Pair"}),
    make_dataclass("Pair", ["a", "b"], namespace={"__qualname__": "Stock.Pair"}),
]
MIDNIGHT = datetime.datetime.fromisoformat("2026-01-02")
SCALARS = [
    *(None, True, False, 0, 1, -1, 1.5, 2**70, float(2**70) * 1.5, 1j, float("inf")),
    *("", "1", "0x1", "None", "s1:a", "a,b", "1.5", "\ud800", "é", "e\u0301", b"", b"1"),
    *(Decimal("1.5"), Decimal("0.1"), 0.1, Fraction(1, 2), uuid.UUID(int=1), range(1), range(2)),
    *(MIDNIGHT, MIDNIGHT.replace(tzinfo=datetime.UTC), MIDNIGHT.date(), datetime.time(1)),
    datetime.timedelta(hours=1),
    *map(PurePosixPath, ("1.5", "1/2", "2026-01-02", "a", "1:00:00", str(uuid.UUID(int=1)))),
    *(PureWindowsPath("a"), *COLOURS, *SIZES, re.compile("a"), re.compile("a", re.I)),
    *(ipaddress.ip_address(1), ipaddress.ip_address("::1"), pydantic.SecretStr("a")),
    *(pydantic.SecretStr("b"), *map(pydantic.HttpUrl, ("https://a.example", "https://b.example"))),
]


def any_value(chance, depth=2):
    if depth == 0:
        return chance.choice(SCALARS)

    def inner():
        return any_value(chance, chance.randrange(depth))

    size = range(chance.randrange(3))
    return chance.choice(
        [
            lambda: [inner() for _ in size],
            lambda: tuple(inner() for _ in size),
            lambda: {chance.choice(SCALARS): inner() for _ in size},
            lambda: OrderedDict((key, None) for key in chance.sample("abc", len(size))),
            lambda: {chance.choice(SCALARS) for _ in size},
            lambda: chance.choice(RECORDS)(chance.choice([0, 1]), inner()),
        ]
    )()


@pytest.mark.parametrize("seed", range(2))
def test_no_two_unequal_values_share_a_request(seed):
    chance = random.Random(seed)
    values = SCALARS + [any_value(chance) for _ in range(250)]
    values += [wrap(each) for each in chance.sample(values, 30) for wrap in (lambda v: [v], repr)]
    values += [kind(0, 1) for kind in RECORDS]
    send = wakeline.tool("send", approval=True)(lambda value: None)

    def request_for(value):
        with pytest.raises(wakeline.ApprovalRequired) as stop:
            send(value)
        return stop.value.approval_id

    first = {}
    with wakeline.agent("clerk"):
        for value in values:
            assert first.setdefault(request_for(value), value) == value
        for approval_id, value in chance.sample(sorted(first.items(), key=lambda _: 0), 30):
            assert request_for(value) == approval_id
    assert len(first) > 200


def shown(value, **options):
    asked = []
    wakeline.instrument(approver=lambda request: asked.append(request) or True, **options)
    assert wakeline.tool("send", approval=True)(lambda value: value)(value) is value
    return asked[0].arguments["value"], asked[0].reason


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: pydantic.HttpUrl("https://shop.example/a"), "https://shop.example/a"),
        (lambda: row(5), {"amount": 5}),
        (lambda: fetched(5), {"amount": 5}),
        (lambda: fetched(5)._mapping, {"amount": 5}),
        (lambda: http_of("openai").Headers({"to": "ann"}), {"to": "ann"}),
        (Prices, {"Prices": {"currency": "EUR", "_prices": {"tea": 3}}}),
        (lambda: entry(1), str(Path("files/1"))),
        (lambda: re.compile(r"\.tmp$"), r"\.tmp$"),
        (lambda: {1: "ann"}.values(), ["ann"]),
        (lambda: ipaddress.ip_address(1), "0.0.0.1"),
        (lambda: KeyError("a"), {"KeyError": ["a"]}),
    ],
)
def test_the_person_sees_the_value(make, expected):
    assert shown(make())[0] == expected


def test_what_the_person_sees_is_masked_and_redacted():
    value = [Payee("ann"), pydantic.SecretStr("hunter2"), pydantic.HttpUrl("https://ann.example")]
    (payee, secret, url), _ = shown(value, redact=lambda text: text.replace("ann", "NAME"))
    assert payee == {"Payee": {"number": "NAME", "password": secret}}
    assert (url, "hunter2" in secret) == ("https://NAME.example/", False)


def test_connections_count_by_class_and_the_request_says_so(blocked):
    @wakeline.tool(approval=True)
    def wipe(database, cursor, line):
        return "wiped"

    def job():
        with closing(sqlite3.connect(":memory:")) as database, socket.socket() as line:
            return wipe(database, database.cursor(), line)

    request = wakeline.approve(blocked(job, run_id="job").approval_id)
    assert request.reason.endswith("compared by class alone: Connection, Cursor, socket")
    assert request.arguments["database"] == "<any Connection>"
    with wakeline.context(run_id="job"):
        assert job() == "wiped"


UNREADABLE = {"generator": lambda: (n for n in (1, 2)), "state in C": hashlib.sha256}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_an_unreadable_value_is_asked_about_for_each_call(kind):
    asked = []
    wakeline.instrument(approver=lambda request: asked.append(request) or True)
    send, value = wakeline.tool("send", approval=True)(lambda rows: rows), UNREADABLE[kind]()
    with pytest.raises(KeyError), wakeline.context(run_id="job"), wakeline.agent("clerk"):
        assert send(value) is send(value) is value
        raise KeyError
    with wakeline.context(run_id="job"), wakeline.agent("clerk"):
        assert send(value) is value
    assert len({request.id for request in asked}) == 3
    assert "rows cannot be read, so this is for this one call" in asked[0].reason
    assert "an earlier attempt" in asked[2].reason


def test_a_call_that_waits_gets_its_generator_whole():
    wakeline.on_any(lambda e: e.kind == "approval.requested" and approve(e))
    send = wakeline.tool("send", approval=Approval(wait=30))(lambda rows: list(rows))

    def approve(event):
        wakeline.approve(event.data["approval_id"])

    assert send(n for n in (1, 2)) == [1, 2]


@pytest.mark.parametrize("wait", [0, 0.01])
def test_an_unreadable_value_cannot_be_matched_later(wait):
    wakeline.instrument()
    send = wakeline.tool("send", approval=Approval(wait=wait))(lambda to, rows: pytest.fail())
    with pytest.raises(wakeline.WakelineError, match="argument 'rows': a generator") as error:
        send("ann", {"all": (n for n in (1, 2))})
    assert not isinstance(error.value, wakeline.RunStopped)
    assert not wakeline.inspect("last").pending_approvals


def test_a_bound_argument_that_cannot_be_read_counts_by_class(blocked):
    def job():
        ids = (n for n in (7, 8))
        send = functools.partial(lambda ids, pool, to: next(ids), ids, ThreadPoolExecutor())
        return wakeline.tool("send", approval=True)(send)("ann")

    request = wakeline.approve(blocked(job, run_id="job").approval_id)
    assert request.reason.endswith("compared by class alone: ThreadPoolExecutor, generator")
    with wakeline.context(run_id="job"):
        assert job() == 7


def test_two_lambdas_of_one_name_are_two_tools(blocked):
    gate = wakeline.tool("change", approval=True)
    add, take = gate(lambda amount: amount), gate(lambda amount: -amount)
    wakeline.approve(blocked(add, 5, run_id="job").approval_id)
    blocked(take, 5, run_id="job")
    with wakeline.context(run_id="job"):
        assert add(5) == 5


@pytest.mark.parametrize(("first", "then", "sent"), [(tuple, list, True), (list, tuple, False)])
def test_a_checkpoint_may_have_made_a_list_of_a_tuple(first, then, sent, blocked):
    send = wakeline.tool("send", approval=True)(lambda to: "sent")

    @wakeline.agent
    def clerk(kind):
        wakeline.checkpoint({"to": first("ab")})
        return send(kind("ab"))

    wakeline.approve(blocked(clerk, first, run_id="job").approval_id)
    with wakeline.context(run_id="job"), suppress(wakeline.ApprovalRequired):
        clerk(then)
    assert wakeline.inspect("job").run.status == ("completed" if sent else "blocked")


class Settings(pydantic.BaseModel):
    name: str


def drop_table(database, table): ...


def make_drop(database):
    def drop(table):
        return drop_table(database, table)

    return drop


def bind_drop(database):
    return functools.wraps(lambda table: None)(make_drop(database))


@pytest.mark.parametrize(
    "make",
    [
        make_drop,
        bind_drop,
        lambda name: make_drop({"hosts": [name], "line": sqlite3}),
        lambda name: make_drop(Settings(name=name)),
        lambda name: make_drop(functools.partial(drop_table, name)),
        lambda name: make_drop(make_drop(name)),
    ],
)
def test_two_tools_from_one_factory_are_two_tools(make, blocked):
    gate = wakeline.tool("drop", approval=True)
    wakeline.approve(blocked(gate(make("staging")), "users", run_id="job").approval_id)
    blocked(gate(make("production")), "users", run_id="job")
    (request,) = wakeline.list_approvals()
    assert "an earlier request had like arguments" in request.reason
    with wakeline.context(run_id="job"):
        gate(make("staging"))("users")


def refund_for(context, paid):
    @wakeline.tool(approval=True)
    def refund(amount):
        paid.append((context, amount))

    return refund


def refund_in(request_id, paid):
    return wakeline.tool("refund", approval=True)(lambda amount: paid.append((request_id, amount)))


def bound_refund(paid):
    def refund(request_id, amount):
        paid.append((request_id, amount))

    return wakeline.tool("refund", approval=True)(functools.partial(refund, uuid.uuid4().hex))


def approvals_to_finish(job, decide=wakeline.approve):
    asked = []
    while len(asked) < 5:
        try:
            with wakeline.context(run_id="job"), wakeline.agent("clerk"):
                job()
            break
        except wakeline.ApprovalRequired as stop:
            asked.append(decide(stop.approval_id))
    return asked


Visit = make_dataclass("Visit", ["user", "at"])
PER_REQUEST = {
    "id": lambda paid: refund_in(str(uuid.uuid4()), paid),
    "bound id": bound_refund,
    "header": lambda paid: refund_for({"user": "ann", "X-Request-ID": uuid.uuid4()}, paid),
    "seconds": lambda paid: refund_for(time.time(), paid),
    "nanoseconds": lambda paid: refund_for(time.time_ns(), paid),
    "timer": lambda paid: refund_for({"started": time.monotonic_ns()}, paid),
    "record": lambda paid: refund_for(Visit("ann", datetime.datetime.now(datetime.UTC)), paid),
    "text": lambda paid: refund_for(datetime.datetime.now(datetime.UTC).isoformat(), paid),
}


@pytest.mark.parametrize("kind", PER_REQUEST)
def test_a_tool_built_for_each_request_runs_once_for_each_approval(kind):
    paid = []

    def job():
        refund = PER_REQUEST[kind](paid)
        refund(1), refund(1), refund(2)

    asked = approvals_to_finish(job)
    assert (len(asked), [amount for _, amount in paid]) == (3, [1, 1, 2])
    assert "a continued run may have a new request id or time" in asked[0].reason


@pytest.mark.parametrize(
    "make",
    [
        lambda n: refund_for({"user": n, "request_id": uuid.uuid4().hex}, []),
        lambda n: refund_for({"user_id": uuid.UUID(int=n)}, []),
        lambda n: refund_for(time.time() + 3600 * n, []),
        lambda n: refund_for({"start": n + 0.5}, []),
        lambda n: refund_in(n, []),
        lambda n: refund_in(f"LEAVE-{n}", []),
    ],
)
def test_other_ids_and_times_are_still_compared(make, blocked):
    wakeline.approve(blocked(make(1), 5, run_id="job").approval_id)
    blocked(make(2), 5, run_id="job")
    assert "but another value of" in wakeline.list_approvals()[0].reason


def test_request_ids_that_name_the_work_each_get_their_own_call():
    waiting, paid = [uuid.uuid4().hex for _ in range(3)], []
    expected = [(each, 5) for each in waiting]

    def job():
        while waiting:
            refund_in(waiting[0], paid)(5)
            del waiting[0]

    assert (len(approvals_to_finish(job)), paid) == (3, expected)


def test_request_ids_are_compared_within_an_attempt():
    with wakeline.agent("clerk"):
        for _ in range(2):
            with pytest.raises(wakeline.ApprovalRequired):
                refund_in(uuid.uuid4(), [])(5)
    assert len(wakeline.list_approvals()) == 2


@pytest.mark.parametrize(("decide", "calls"), [(wakeline.approve, 1), (wakeline.deny, 0)])
def test_the_third_request_is_for_any_value_of_what_never_repeats(decide, calls):
    paid = []

    def job():
        with suppress(wakeline.ApprovalDenied):
            refund_for([{"role": "assistant", "id": uuid.uuid4().hex}], paid)(5)

    asked = approvals_to_finish(job, decide)
    assert ["for any value of context" in each.reason for each in asked] == [False, False, True]
    assert len(paid) == calls


class Table(sqlalchemy.orm.DeclarativeBase): ...


class Order(Table):
    __tablename__ = "orders"
    id = sqlalchemy.Column(sqlalchemy.Integer, primary_key=True)
    status = sqlalchemy.Column(sqlalchemy.Text)

    def cancel(self): ...


def cancelling(order):
    def cancel(why):
        order.status = why

    return cancel


@pytest.mark.parametrize("make", [cancelling, lambda order: make_drop({"order": order})])
def test_a_captured_row_counts_by_its_key(make, blocked):
    gate, engine = wakeline.tool("cancel", approval=True), sqlalchemy.create_engine("sqlite://")
    Table.metadata.create_all(engine)
    with sqlalchemy.orm.Session(engine) as session:
        session.add_all([first := Order(id=1), second := Order(id=2)])
        session.flush()
        wakeline.approve(blocked(gate(make(first)), "late", run_id="job").approval_id)
        blocked(gate(make(second)), "late", run_id="job")
        (request,) = wakeline.list_approvals()
        assert "2" in str(request.captured)
        session.commit()  # which empties the rows
        with wakeline.context(run_id="job"):
            gate(make(first))("late")
    engine.dispose()


def test_the_person_sees_what_was_captured(blocked):
    blocked(wakeline.tool(approval=True)(make_drop({"name": "live", "password": "hunter2"})), "t")
    (request,) = wakeline.list_approvals()
    assert (request.captured["database"]["name"], request.arguments) == ("live", {"table": "t"})
    assert "hunter2" not in str(request)
    assert 'drop(table="t") with database={"name": "live"' in cli("approvals", COLUMNS="300").output


def test_captured_state_counts_by_class_so_that_a_call_is_still_replayed(blocked):
    paid, totals, count, payee = [], {"eur": {"sum": 0}}, 0, Payee(0)

    def job():
        @wakeline.tool(approval=True)
        def pay(amount):
            nonlocal count
            count += 1
            paid.append(amount)
            totals["eur"]["sum"] += amount
            payee.pay()

        payee.number += 1
        with wakeline.agent("clerk"):
            pay(1), pay(2)

    for _ in range(2):
        request = wakeline.approve(blocked(job, run_id="job").approval_id)
    assert list(request.captured.values()) == [
        f"<any {k}>" for k in ("int", "list", "Payee", "dict")
    ]
    with wakeline.context(run_id="job"):
        job()
    assert paid == [1, 2]


def test_a_tool_is_known_by_its_module_also_when_that_is_the_script():
    source = """
import wakeline

@wakeline.tool(approval=True)
def drop(table):
    print("dropped")

def job():
    try:
        with wakeline.context(run_id="job"), wakeline.agent("dba"):
            drop("users")
    except wakeline.ApprovalRequired as stop:
        wakeline.approve(stop.approval_id)
        print("asked")

if __name__ == "__main__":
    job()
"""
    for name in "staging", "production":
        Path(f"{name}.py").write_text(source)
    imported = "import production, staging; production.job(); staging.job()"
    printed = [
        subprocess.check_output([sys.executable, *command], text=True).split()
        for command in (["staging.py"], ["-c", imported])
    ]
    assert printed == [["asked"], ["asked", "dropped"]]
