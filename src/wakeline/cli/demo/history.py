"""A week at the shop, so that lists, charts, comparisons and the inbox have something to show."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import wakeline
from wakeline._runtime.settings import settings
from wakeline.cli.demo import back_office
from wakeline.cli.demo.agents import HelpDesk

_LIMIT, _ALLOWANCE = "demo-daily", 0.08
_LABELS = {"source": "demo"}  # so that the limit covers nothing else in the store
_TENANTS = ("acme", "globex", "initech")
_PRODUCTS = ("kettle", "toaster", "kettle", "toaster", "blender")
_QUESTIONS = (
    "What happened to order A-17?",
    "The lid of order A-311 is broken. Please refund $35.",
    "Has order A-508 been paid?",
    "Where is my parcel P-12?",  # loops until its budget stops it
    "My card is 4111 1111 1111 1111, where is my order?",  # triggers the guardrail
)
_CASES = {
    "double-charge": ("I was charged twice.", "billing"),
    "missing-invoice": ("Hello. Please send my invoice again.", "billing"),
    "late-refund": ("I wrote last week. My refund has not come.", "billing"),
    "kettle-refund": ("The kettle went back. When is my refund due?", "billing"),
    "unknown-charge": ("I have a question. Why was I charged $12?", "billing"),
    "lost-parcel": ("My parcel is lost.", "shipping"),
    "new-address": ("I have moved. Please change my address.", "shipping"),
    "missed-courier": ("I was out. Will the courier come again?", "shipping"),
    "wet-parcel": ("It rained. The parcel was left outside.", "shipping"),
    "loose-lid": ("The lid is loose.", "product"),
    "burnt-toast": ("My toaster burns everything.", "product"),
    "leaking-kettle": ("The kettle leaks.", "product"),
}


@wakeline.context(labels=_LABELS)
def play(desk: HelpDesk) -> None:
    with suppress(wakeline.InvalidTransition):  # an earlier demo's would count the past week today
        wakeline.remove_limit(_LIMIT)
    for day in range(6, 0, -1):
        for turn in range(2 + day * 5 % 3):
            with _hours_ago(24 * day - 0.4 * turn):
                _work(desk, 3 * day + 4 * turn)
        if version := {4: "v1", 1: "v2"}.get(day):
            with _hours_ago(24 * day - 2):
                _evaluate(version)
    _set_limit()
    for number in (0, 7, 11):
        _work(desk, number)
    back_office.edit_help_pages(Path(tempfile.mkdtemp(prefix="wakeline-demo-")))
    with _customer(1):
        _deny_a_refund(desk)
    with _customer(0), suppress(wakeline.ApprovalRequired):
        desk.route("All four kettles of order A-2210 leak. Please refund $480.")


def _set_limit() -> None:
    """With room for this demo, whatever earlier ones have spent today."""
    set_limit = partial(wakeline.set_limit, _LIMIT, per="day", each="tenant", where=_LABELS)
    set_limit(cost=_ALLOWANCE)
    [usage] = (limit.usage for limit in wakeline.list_limits() if limit.name == _LIMIT)
    set_limit(cost=round(_ALLOWANCE + max((used.cost or 0 for used in usage), default=0), 2))


@contextmanager
def _hours_ago(hours: float) -> Iterator[None]:
    settings.backdate_ns = int(hours * 3600e9)
    try:
        yield
    finally:
        settings.backdate_ns = 0


@contextmanager
def _customer(number: int) -> Iterator[None]:
    labels = {"tenant": _TENANTS[number % len(_TENANTS)]}
    with wakeline.context(labels=labels, user_id=f"user-{100 + number % 7}"):
        yield


def _work(desk: HelpDesk, number: int) -> None:
    with _customer(number):
        with suppress(wakeline.BudgetExceeded):
            desk.route(_QUESTIONS[number % len(_QUESTIONS)])
        with suppress(TimeoutError, wakeline.BudgetExceeded):
            back_office.daily_digest(_PRODUCTS[number % len(_PRODUCTS)], 2 + number * 5 % 13)


def _evaluate(version: str) -> None:
    for case, (ticket, wanted) in _CASES.items():
        with wakeline.context(case=case, version=version), wakeline.agent("triage") as run:
            queue = back_office.triage(ticket, version)
        note = None if queue == wanted else f"It chose {queue}, not {wanted}."
        wakeline.record_outcome(run.id, queue == wanted, note=note)


def _deny_a_refund(desk: HelpDesk) -> None:
    question = "I want a refund of $900 for order A-2077."
    try:
        desk.route(question)
    except wakeline.ApprovalRequired as stop:
        wakeline.deny(stop.approval_id, by="demo", note="That is more than the order cost.")
        with wakeline.context(run_id=stop.run_id):
            desk.route(question)
