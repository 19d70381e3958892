import asyncio
import contextlib
import io
import threading
import time
from array import array
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import wakeline
from tests.support.providers import GPT, HELLO, Server, chat_reply
from wakeline import Approval, ApprovalDenied, ApprovalRequired, Decision, InvalidTransition

pytestmark = pytest.mark.usefixtures("wakeline_capture")


def make_refund(approval=True):
    ran = []

    @wakeline.tool(approval=approval)
    def refund(order: int, amount: float = 500, api_key: str | None = None) -> str:
        ran.append((order, amount))
        return f"refunded {order}"

    return refund, ran


def when_pending(act):
    """Act on the first request from another thread, once it is there."""
    asked = threading.Event()
    wakeline.on("approval.requested", lambda event: asked.set())

    def wait_and_act():
        asked.wait(10)
        act(wakeline.inspect("last").pending_approvals[0])

    thread = threading.Thread(target=wait_and_act)
    thread.start()
    return thread


def test_a_request_is_a_durable_record(blocked, wakeline_capture):
    refund, ran = make_refund()
    stop = blocked(wakeline.agent("support")(lambda: refund(7, api_key="sk-very-secret-key")))
    state = wakeline.inspect(stop.run_id)
    (request,) = state.pending_approvals
    assert (state.run.status, ran) == ("blocked", [])
    assert (request.id, request.agent, request.tool) == (stop.approval_id, "support", "refund")
    assert (request.arguments["order"], request.arguments["amount"]) == (7, 500)
    assert "very-secret" not in request.model_dump_json()
    assert request.expires_at - request.requested_at == timedelta(hours=24)
    assert wakeline_capture.kinds == ["run.started", "approval.requested", "run.blocked"]
    assert wakeline_capture.spans[-1].status.is_ok

    decided = wakeline.approve(stop.approval_id[:8].upper(), by="ops", note="checked")
    assert (decided.status, decided.decision.by, decided.decision.note) == (
        "approved",
        "ops",
        "checked",
    )
    assert wakeline.inspect(stop.run_id).approvals == [decided]


def test_a_decision_is_announced_once_and_lands_on_the_span(blocked, wakeline_capture):
    refund, _ = make_refund()
    agent = wakeline.agent("a")(lambda: refund(1))
    stop = blocked(agent)
    wakeline.approve(stop.approval_id)
    with wakeline.context(run_id=stop.run_id):
        agent()
    assert wakeline_capture.kinds.count("approval.decided") == 1
    assert [event.name for event in wakeline_capture.spans[-1].events] == [
        "wakeline.approval.decided"
    ]


def test_the_first_decision_stands_and_unknown_ids_change_nothing(blocked):
    refund, _ = make_refund()
    stop = blocked(refund, 1)
    wakeline.deny(stop.approval_id, by="ops")
    with pytest.raises(InvalidTransition, match="already denied by ops"):
        wakeline.approve(stop.approval_id)
    for unknown in ("", "%", "no-such-id"):
        with pytest.raises(wakeline.ApprovalNotFound):
            wakeline.approve(unknown)
    assert wakeline.inspect(stop.run_id).approvals[0].status == "denied"


def test_of_racing_decisions_one_wins(blocked):
    stop = blocked(make_refund()[0], 1)
    with ThreadPoolExecutor(8) as pool:
        tries = [
            pool.submit(act, stop.approval_id) for act in [wakeline.approve, wakeline.deny] * 4
        ]
    assert sum(each.exception() is None for each in tries) == 1


def test_an_approval_fits_one_call_only():
    refund, ran = make_refund()
    with wakeline.agent("a"):
        stops = []
        for arguments in [(1, 5), (2, 900), (1, 5)]:
            with pytest.raises(ApprovalRequired) as caught:
                refund(*arguments)
            stops.append(caught.value.approval_id)
        assert stops[0] == stops[2] != stops[1]
        wakeline.approve(stops[0])
        with pytest.raises(ApprovalRequired):
            refund(2, 900)
        refund(order=1, amount=5)
        with pytest.raises(ApprovalRequired) as again:
            refund(1, 5)
    assert ran == [(1, 5)]
    assert again.value.approval_id not in stops


def test_an_approval_is_no_good_in_another_run(blocked):
    refund, ran = make_refund()
    wakeline.approve(blocked(refund, 1).approval_id)
    blocked(refund, 1)
    assert ran == []


def test_arguments_changed_during_the_wait_need_their_own_approval():
    basket, ran = {"amount": 5}, []
    pay = wakeline.tool("pay", approval=Approval(wait=0.5))(lambda basket: ran.append(basket))
    thread = when_pending(lambda request: (basket.update(amount=900), wakeline.approve(request.id)))
    with pytest.raises(ApprovalRequired):
        pay(basket)
    thread.join()
    assert ran == []


def test_the_rule_sees_defaults_and_a_broken_rule_asks(blocked):
    refund, ran = make_refund(Approval(when=lambda args: args["amount"] > 100))
    refund(1, 5)
    blocked(refund, 2)
    stop = blocked(refund, 3, "lots")
    assert ran == [(1, 5)]
    assert wakeline.inspect(stop.run_id).approvals[0].reason == "the approval rule raised TypeError"


def test_a_swallowed_block_stops_the_next_model_call():
    refund, _ = make_refund()
    server = Server(chat_reply("Hi"))
    with pytest.raises(ApprovalRequired), wakeline.agent("a"):
        with contextlib.suppress(ApprovalRequired):
            refund(1)
        server.openai().chat.completions.create(model=GPT, messages=HELLO)
    assert server.requests == []


def test_a_denial_is_not_sticky_and_escalates(blocked, wakeline_capture):
    refund, ran = make_refund()

    @wakeline.agent
    def agent():
        try:
            refund(1)
        except ApprovalDenied as denied:
            return wakeline.tool("apologise")(str)(denied)

    stop = blocked(agent)
    wakeline.deny(stop.approval_id, by="ops", note="too much")
    with wakeline.context(run_id=stop.run_id):
        assert agent() == "the call to refund was denied by ops: too much"
    state = wakeline.inspect(stop.run_id)
    assert (state.run.status, ran) == ("completed", [])
    assert [(each.source, each.run_id) for each in state.escalations] == [("approval", stop.run_id)]
    assert wakeline_capture.kinds.count("escalation.raised") == 1


def test_an_expired_request_counts_as_denied_and_a_retry_asks_again(blocked):
    refund, ran = make_refund(Approval(expires=0.3))
    stop = blocked(refund, 1)
    time.sleep(0.3)
    with pytest.raises(InvalidTransition, match="expired"):
        wakeline.approve(stop.approval_id)
    assert len(wakeline.inspect(stop.run_id).escalations) == 1
    with wakeline.context(run_id=stop.run_id), pytest.raises(ApprovalDenied, match="expired"):
        refund(1)
    assert blocked(refund, 1, run_id=stop.run_id).approval_id != stop.approval_id
    assert ran == []


def test_a_waiting_call_is_blocked_then_goes_on(wakeline_capture):
    refund, _ = make_refund(Approval(wait=10))
    seen = []

    def decide(request):
        time.sleep(0.4)
        seen.append(wakeline.inspect(request.run_id).run.status)
        wakeline.approve(request.id)

    thread = when_pending(decide)
    with wakeline.agent("a", budget=wakeline.Budget(seconds=0.39)):
        assert refund(1) == "refunded 1"
    thread.join()
    assert seen == ["blocked"]
    runs = [kind for kind in wakeline_capture.kinds if kind.startswith("run.")]
    assert runs == ["run.started", "run.blocked", "run.resumed", "run.completed"]


async def test_waiting_leaves_the_event_loop_free():
    @wakeline.tool(approval=Approval(wait=10))
    async def send():
        return "sent"

    async with wakeline.agent("a") as run:
        sending = asyncio.create_task(send())
        while not (pending := wakeline.inspect(run.id).pending_approvals):
            await asyncio.sleep(0.01)
        wakeline.approve(pending[0].id)
        assert await sending == "sent"


async def test_a_cancelled_wait_leaves_nothing_pending():
    @wakeline.tool(approval=Approval(wait=10))
    async def send():
        raise AssertionError

    async with wakeline.agent("a") as run:
        sending = asyncio.create_task(send())
        while not wakeline.inspect(run.id).pending_approvals:
            await asyncio.sleep(0.01)
        sending.cancel()
        with pytest.raises(asyncio.CancelledError):
            await sending
    state = wakeline.inspect(run.id)
    assert (state.run.status, [each.status for each in state.approvals]) == (
        "completed",
        ["cancelled"],
    )


def test_an_abort_ends_the_wait():
    refund, ran = make_refund(Approval(wait=10))
    thread = when_pending(lambda request: wakeline.abort(request.run_id))
    with pytest.raises(wakeline.RunAborted):
        refund(1)
    thread.join()
    assert (ran, [each.status for each in wakeline.inspect("last").approvals]) == (
        [],
        ["cancelled"],
    )


async def slow_yes(request):
    await asyncio.sleep(0.01)
    return Decision(True, by="lead", note="fine")


async def slow_no(request):
    await asyncio.sleep(0.01)
    return False


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("is_async", [True, False])
@pytest.mark.parametrize(
    ("approver", "allowed"),
    [
        (lambda request: request.arguments == {"to": "x"}, True),
        (slow_yes, True),
        (slow_no, False),
        (lambda request: 1 / 0, False),
        (lambda request: "no", False),
        (lambda request: None, False),
    ],
)
async def test_the_approver_decides(wakeline_capture, approver, allowed, is_async, stored):
    wakeline_capture.instrument(approver=approver, store=stored and wakeline_capture.store)
    ran = []

    async def send_async(to):
        ran.append(to)

    send = wakeline.tool("send", approval=True)(
        send_async if is_async else lambda to: ran.append(to)
    )
    with contextlib.nullcontext() if allowed else pytest.raises(ApprovalDenied):
        await send("x") if is_async else send("x")
    assert ran == ["x"] * allowed
    assert wakeline_capture.kinds.count("approval.decided") == 1
    assert "run.blocked" not in wakeline_capture.kinds
    if stored:
        assert wakeline.inspect("last").approvals[0].decision.approved is allowed


def test_an_approver_that_never_answers_denies_at_expiry(wakeline_capture):
    wakeline_capture.instrument(approver=lambda request: asyncio.Event().wait())
    with pytest.raises(ApprovalDenied):
        make_refund(Approval(expires=0.05))[0](1)


def test_identical_calls_are_each_asked_for(wakeline_capture):
    asked = []
    wakeline_capture.instrument(approver=lambda request: not asked.append(request.id))
    refund, ran = make_refund()
    with wakeline.agent("a"), ThreadPoolExecutor(4) as pool:
        list(pool.map(refund, [1] * 4))
    assert len(ran) == len(set(asked)) == len(asked) == 4


def test_with_no_store_and_no_approver_the_call_is_refused(wakeline_capture):
    wakeline_capture.instrument(store=False)
    refund, ran = make_refund()
    with pytest.raises(wakeline.StoreError, match="refund needs approval"):
        refund(1)
    assert ran == []


def test_a_tool_can_be_gated_by_name(blocked):
    wakeline.configure_tool("delete", approval=True, risk="Critical")
    stop = blocked(wakeline.tool("delete")(lambda: pytest.fail("it ran")))
    assert wakeline.inspect(stop.run_id).approvals[0].tool == "delete"


def test_a_gated_generator_and_block_wait_too(blocked):
    @wakeline.tool(approval=True)
    def rows():
        yield pytest.fail("it ran")

    def block():
        with wakeline.tool("drop", approval=True):
            pytest.fail("it ran")

    assert blocked(lambda: next(rows())).run_id != blocked(block).run_id


@pytest.mark.parametrize("make", [lambda n: array("i", [n]), lambda n: io.BytesIO(bytes([n]))])
def test_arguments_whose_contents_are_no_attributes_are_told_apart(blocked, make):
    ran = []
    upload = wakeline.tool("upload", approval=True)(lambda data: ran.append(data))
    stop = blocked(upload, make(1))
    wakeline.approve(stop.approval_id)
    blocked(upload, make(2), run_id=stop.run_id)
    with wakeline.context(run_id=stop.run_id):
        upload(make(1))
    assert len(ran) == 1
    with pytest.raises(wakeline.WakelineError, match="pass a list"):
        upload(n for n in range(3))
