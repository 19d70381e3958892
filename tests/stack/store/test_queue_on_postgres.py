"""The tests of the approvals queue, under the roles that the manual documents."""

import re
import uuid

import psycopg
import pytest

import wakeline
from tests.oversight.refunds import Desk, elsewhere, status, until
from tests.oversight.test_corrections import *  # noqa: F403
from tests.oversight.test_queue import *  # noqa: F403
from tests.oversight.test_webhooks import *  # noqa: F403
from tests.oversight.test_webhooks import send_to
from tests.store.support import ROOT
from tests.support import internals


@pytest.fixture
def roles(target):
    """The addresses of a worker and of an operator."""
    wakeline.instrument()
    wakeline.shutdown()
    [grants] = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/production.md").read_text(), re.DOTALL)
    suffix = uuid.uuid4().hex
    with psycopg.connect(target, autocommit=True) as connection:
        connection.execute(re.sub(r"wakeline_(worker|operator)", rf"\1_{suffix}", grants))
    logins = {"worker": "change%20me", "operator": "change%20me%20too"}
    server = target.partition("@")[2]
    return [f"postgresql://{role}_{suffix}:{word}@{server}" for role, word in logins.items()]


@pytest.fixture
def queue_store(roles, monkeypatch):
    internals.set_limits(monkeypatch, poll_seconds=0.02)
    monkeypatch.setenv("WAKELINE_STORE", roles[1])
    return roles[1]


def test_a_worker_asks_announces_sends_and_continues_but_cannot_decide(roles, receiver):
    worker, operator = roles
    wakeline.instrument(store=worker)
    send_to(receiver)
    desk, raised = Desk(), []
    wakeline.on("escalation.raised", raised.append)
    wakeline.on_decided(desk.carry_on)
    stop, late = desk.ask(), Desk(expires=1).ask()
    with pytest.raises(wakeline.StoreError):
        wakeline.approve(stop.approval_id)
    approve = "wakeline.approve(sys.argv[1], arguments={'amount': 5})"
    elsewhere(approve, operator, stop.approval_id).finish()
    until(lambda: status(stop.run_id) == status(late.run_id) == "completed")
    until(lambda: len(receiver.messages) == 5)
    assert (desk.paid, [each.run_id for each in raised]) == ([("A-17", 5)], [late.run_id])
    assert not internals.drops()
