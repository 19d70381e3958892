"""A gated agent for the tests of the queue, in this process or another."""

import time

import wakeline
from tests.store.support import start_python


class Desk:
    def __init__(self, name="support", **rule):
        self.paid = []

        @wakeline.tool(approval=wakeline.Approval(**rule))
        def refund(order: str, amount: float) -> str:
            self.paid.append((order, amount))
            return f"paid {amount}"

        @wakeline.agent(name)
        def support():
            try:
                return refund("A-17", 250)
            except wakeline.ApprovalDenied:
                return "declined"

        self.refund, self.support = refund, support

    def ask(self, run_id=None, **labels):
        try:
            with wakeline.context(run_id=run_id, labels=labels):
                self.support()
        except wakeline.ApprovalRequired as stop:
            return stop
        raise AssertionError("it did not ask")

    def carry_on(self, request):
        with wakeline.context(run_id=request.run_id):
            return self.support()


def elsewhere(code, store, *arguments):
    head = "import sys, time, wakeline\nfrom tests.oversight.refunds import Desk\n"
    return start_python(head + code, *arguments, store=store)


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return found


def status(run_id):
    return wakeline.inspect(run_id).run.status
