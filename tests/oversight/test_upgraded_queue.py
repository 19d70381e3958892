"""What the queue makes of requests that format 1 stored."""

import time
from contextlib import closing

import pytest

import wakeline
from tests.oversight.refunds import Desk, until
from tests.store.sample import load


@pytest.mark.parametrize("expired_before", [False, True])
def test_only_outcomes_from_after_the_upgrade_are_delivered(queue_store, expired_before):
    with closing(load(1, queue_store)) as old, old:
        old.execute("UPDATE runs SET status = 'blocked' WHERE id = 'paused'")
        expiry = 1 if expired_before else time.time_ns() + 3600 * 10**9
        old.execute("UPDATE approvals SET expires_ns = ?", [expiry])
    told, raised = [], []
    wakeline.on("escalation.raised", raised.append)
    wakeline.on_decided(told.append)
    for request in wakeline.list_approvals():
        assert request.correctable == []
        wakeline.approve(request.id)
    new = Desk(expires=1).ask().run_id
    expected = {new} if expired_before else {new, "paused"}
    until(lambda: raised and len(told) >= len(expected))
    assert ({each.run_id for each in told}, [each.run_id for each in raised]) == (expected, [new])
