import time
from datetime import datetime

import pytest

import wakeline
from tests.oversight.refunds import Desk, elsewhere, until
from tests.support import internals
from tests.support.webhooks import SECRET, WebhookReceiver

pytestmark = pytest.mark.usefixtures("queue_store")


@pytest.fixture
def receiver():
    with WebhookReceiver() as receiver:
        yield receiver
        receiver.open.set()
        wakeline.shutdown()


def send_to(receiver, **options):
    wakeline.instrument(webhooks=[wakeline.Webhook(receiver.url, secret=SECRET, **options)])


def escalate(run_id=None):
    with wakeline.context(run_id=run_id, labels={"tenant": "acme"}), wakeline.agent("support"):
        wakeline.escalate("look at this")


def test_a_request_and_its_outcome_are_sent_once_and_without_content(receiver, queue_store):
    wakeline.instrument(capture_content=True)
    send_to(receiver, link="https://name:word@ops.example/wakeline/?token=T#token=T")
    desk = Desk()
    stop = desk.ask(tenant="acme")
    [request] = wakeline.list_approvals()
    about = {
        "approval_id": request.id,
        "run_id": stop.run_id,
        "agent": "support",
        "tool": "refund",
        "labels": {"tenant": "acme"},
        "link": f"https://ops.example/wakeline/approvals/{request.id}",
    }
    [message] = until(lambda: receiver.messages)
    assert datetime.fromisoformat(message["timestamp"]) == request.requested_at
    asked = {"reason": request.reason, "expires_at": request.expires_at.isoformat()}
    assert (message["type"], message["data"]) == ("approval.requested", about | asked)

    # That process knows of no webhook.
    deny = "wakeline.deny(sys.argv[1], by='finance', note='SECRET')"
    elsewhere(deny, queue_store, request.id).finish()
    until(lambda: len(receiver.messages) == 3)
    assert (desk.carry_on(stop), wakeline.flush()) == ("declined", True)
    [decided] = receiver.data("approval.decided")
    assert decided.pop("waited_seconds") > 0
    assert decided == about | {"status": "denied", "by": "finance"}
    refusal = {"source": "approval", "reason": "the call to refund was denied by finance"}
    assert receiver.data("escalation.raised") == [about | refusal]
    assert len({id_ for _, id_, _ in receiver.attempts}) == len(receiver.attempts) == 3


def test_content_given_as_text_is_read_as_a_word(receiver):
    send_to(receiver, content="false")
    Desk().ask()
    assert "arguments" not in until(lambda: receiver.data("approval.requested"))[0]
    with pytest.raises(wakeline.ConfigurationError, match="true or false"):
        send_to(receiver, content="never")


def test_content_is_sent_if_asked_for(receiver):
    send_to(receiver, content=True)
    wakeline.approve(Desk().ask().approval_id, arguments={"amount": 5}, note="less")
    assert wakeline.flush()
    asked, decided = (each["data"] for each in receiver.messages)
    assert asked["arguments"] == decided["arguments"] == {"order": "A-17", "amount": 250}
    assert (decided["corrected_arguments"], decided["note"]) == ({"amount": 5}, "less")
    assert asked["link"] is None


def test_an_expiry_is_sent_and_a_cancelled_request_is_no_expiry(receiver):
    send_to(receiver, kinds=["Approval.Decided"])
    wakeline.abort(Desk(expires=1).ask().run_id)
    late = Desk(expires=1).ask()
    [message] = until(lambda: receiver.messages)
    assert (message["data"]["status"], message["data"]["run_id"]) == ("expired", late.run_id)


def test_other_events_link_to_their_run(receiver):
    send_to(receiver, link="https://ops.example")
    escalate("job 7/a")
    budget = wakeline.Budget(tool_calls=1)
    with pytest.raises(wakeline.BudgetExceeded), wakeline.agent("a", budget=budget):
        for _ in range(2):
            wakeline.tool("t")(int)()
    assert wakeline.flush()
    assert receiver.data("escalation.raised")[0] == {
        "source": "agent",
        "reason": "look at this",
        "run_id": "job 7/a",
        "agent": "support",
        "labels": {"tenant": "acme"},
        "link": "https://ops.example/runs/job%207%2Fa",
    }
    assert [each["limit"] for each in receiver.data("budget.exceeded")] == ["tool_calls"]


def test_a_receiver_that_hangs_holds_up_neither_the_agent_nor_another_receiver(receiver):
    receiver.open.clear()
    with WebhookReceiver() as other:
        hooks = [wakeline.Webhook(each.url, secret=SECRET) for each in (receiver, other)]
        wakeline.instrument(webhooks=hooks)
        escalate()
        escalate()
        until(lambda: len(other.messages) == 2 and receiver.attempts)
        assert (len(receiver.attempts), receiver.messages) == (1, [])


def test_a_failed_message_is_sent_again_as_it_was(receiver, monkeypatch):
    internals.set_limits(monkeypatch, webhook_retries=(0, 0, 0, 60))
    receiver.statuses, receiver.answer_headers = [500, 307, 404], {"location": "/elsewhere"}
    send_to(receiver)
    Desk().ask()
    until(lambda: receiver.messages)
    assert receiver.attempts == receiver.attempts[:1] * 4


def test_retry_after_is_obeyed(receiver, monkeypatch):
    internals.set_limits(monkeypatch, webhook_retries=(0, 60))
    receiver.statuses, receiver.answer_headers = [429], {"retry-after": "1"}
    send_to(receiver)
    start = time.monotonic()
    Desk().ask()
    until(lambda: receiver.messages)
    assert time.monotonic() - start >= 1


@pytest.mark.parametrize(("status", "attempts"), [(503, 10), (410, 1)])
def test_a_message_that_is_given_up_is_counted(receiver, monkeypatch, caplog, status, attempts):
    retries = len(internals.limit("webhook_retries"))
    internals.set_limits(monkeypatch, webhook_retries=(0,) * retries)
    receiver.status = status
    send_to(receiver)
    Desk().ask()
    until(lambda: internals.drops()["webhooks"] == 1)
    assert (wakeline.flush(), len(receiver.attempts)) == (False, attempts)
    assert (f"HTTP {status}" in caplog.text, "/hook" in caplog.text) == (True, False)


HOOKED = "wakeline.instrument(webhooks=[wakeline.Webhook(sys.argv[1], secret=sys.argv[2])])\n"


def test_a_message_survives_a_restart(receiver, queue_store):
    receiver.status = 503
    code = HOOKED + "Desk().ask()\nwith wakeline.agent('a'): wakeline.escalate('help')\n"
    code += "print(wakeline.flush(), flush=True)\nimport os; os._exit(0)"
    assert elsewhere(code, queue_store, receiver.url, SECRET).finish(quiet=False) == "False\n"
    receiver.status = 200
    send_to(receiver)
    until(lambda: len(receiver.messages) == 2, 60)
    assert {each["type"] for each in receiver.messages} == {
        "approval.requested",
        "escalation.raised",
    }


def test_a_script_sends_before_it_exits(receiver, queue_store):
    elsewhere(HOOKED + "Desk().ask()", queue_store, receiver.url, SECRET).finish()
    assert len(receiver.data("approval.requested")) == 1


def test_an_empty_list_switches_them_off(receiver):
    send_to(receiver)
    wakeline.instrument(webhooks=[])
    escalate()
    assert (wakeline.flush(), receiver.attempts) == (True, [])


def test_wrong_options_are_named_and_secrets_are_not(receiver):
    good = {"url": receiver.url, "secret": SECRET}
    for wrong, problem in [
        ({"url": "hook"}, "url"),
        ({"secret": "pass word"}, "secret"),
        ({"secret": "whsec_c2hvcnQ="}, "at least 16 bytes"),
        ({"kinds": ["approval"]}, "'approval'"),
        ({"kinds": ["text.delta"]}, "'text.delta'"),
        ({"kinds": []}, "kinds"),
        ({"link": "ops"}, "link"),
    ]:
        with pytest.raises(wakeline.ConfigurationError, match=problem):
            wakeline.Webhook(**good | wrong)
    hook = wakeline.Webhook(**good)
    assert repr(hook) == f"Webhook(127.0.0.1:{receiver.server_port})"
    for options, problem in [
        ({"webhooks": [receiver.url]}, "list of"),
        ({"webhooks": [hook, hook]}, "same url"),
        ({"webhooks": [hook], "store": False}, "need a store"),
    ]:
        with pytest.raises(wakeline.ConfigurationError, match=problem):
            wakeline.instrument(**options)
