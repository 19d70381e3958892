"""Listing requests, announcing expiries, and continuing runs with `on_decided`."""

import asyncio
import contextvars
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import wakeline
from tests.oversight.refunds import Desk, elsewhere, status, until
from tests.support import internals
from tests.support.commands import cli

pytestmark = pytest.mark.usefixtures("queue_store")


def ids(**filters):
    return [each.id for each in wakeline.list_approvals(**filters)]


def settle():
    """Wait until a run that is decided now has been delivered, and so all that was due before."""
    told = []
    stop_listening = wakeline.on_decided(told.append, agent="marker")
    wakeline.deny(Desk("marker").ask().approval_id)
    until(lambda: told)
    stop_listening()


def test_a_subscriber_names_its_agent_in_any_letter_case():
    wakeline.on_decided((told := []).append, agent="BÜRO")
    wakeline.approve(asked := Desk("Büro").ask().approval_id)
    assert until(lambda: told)[0].id == asked


def test_requests_are_listed_and_filtered():
    a = Desk().ask(tenant="acme", plan="free").approval_id
    b = Desk().ask(tenant="Acme").approval_id
    with pytest.raises(wakeline.ApprovalRequired) as stop, wakeline.agent("front"):
        Desk("billing").support()
    c = stop.value.approval_id
    yes, no = Desk().ask(tenant="acme").approval_id, Desk().ask().approval_id
    late, gone = Desk(expires=1).ask().approval_id, Desk().ask()
    wakeline.approve(yes)
    wakeline.deny(no)
    wakeline.abort(gone.run_id)
    until(lambda: ids(status="expired") == [late])
    assert (ids(), ids(limit=2), ids(limit=0)) == ([a, b, c], [a, b], [])
    assert ids(labels={"tenant": "acme"}) == ids(labels={"tenant": "acme", "plan": "free"}) == [a]
    assert ids(labels={"tenant": "ac"}) == ids(labels={"tenant": "Acme", "plan": "free"}) == []
    assert ids(labels={"tenant": "%"}) == []
    assert ids(agent="billing") == ids(agent="front") == [c]
    assert (ids(status="Approved"), ids(status="denied")) == ([yes], [no])
    assert (ids(status="cancelled"), ids(status="waived")) == ([gone.approval_id], [])
    assert ids(status=None) == [gone.approval_id, late, no, yes, c, b, a]
    assert [each.id for each in asyncio.run(wakeline.aio.list_approvals())] == [a, b, c]

    def listed(*options):
        return [each["id"] for each in json.loads(cli("approvals", "--json", *options).stdout)]

    assert listed("--status", "ALL", "--label", "tenant=acme") == [yes, a]
    assert listed("--agent", "support", "-n", "1") == [a]
    assert "denied" in cli("approvals", "--status", "denied").stdout
    assert cli("approvals", "--label", "acme").exit_code == 2


@pytest.mark.parametrize(
    "wrong", [{"status": "open"}, {"limit": -1}, {"labels": "a"}, {"agent": 1}]
)
def test_a_wrong_filter_is_named(wrong):
    with pytest.raises(wakeline.ConfigurationError, match=next(iter(wrong))):
        wakeline.list_approvals(**wrong)


@pytest.mark.parametrize(
    ("risk", "said"), [("irreversible", "; it is declared irreversible"), ("reversible", "")]
)
def test_a_request_says_that_its_tool_can_do_grave_harm(risk, said):
    @wakeline.tool(approval=True, risk=risk)
    def wire(amount): ...

    with pytest.raises(wakeline.ApprovalRequired), wakeline.agent("treasury"):
        wire(5)
    [asked] = wakeline.list_approvals()
    assert asked.reason == f"this tool always needs approval{said}"


def test_of_people_who_decide_at_once_the_later_ones_learn_who_was_first():
    approval_id, together = Desk().ask().approval_id, threading.Barrier(4)

    def decide(number):
        together.wait()
        try:
            (wakeline.approve if number % 2 else wakeline.deny)(approval_id, by=f"person {number}")
        except wakeline.InvalidTransition as error:
            return str(error)

    with ThreadPoolExecutor(4) as pool:
        errors = [each for each in pool.map(decide, range(4)) if each]
    [request] = wakeline.list_approvals(status=None)
    expected = f"approval {approval_id} is already {request.status} by {request.decision.by}"
    assert [error.partition(". ")[0] for error in errors] == [expected] * 3


def test_an_expiry_is_announced_once_when_it_happens():
    wakeline.instrument()
    events, desk = [], Desk(expires=1)
    wakeline.on("approval.decided", events.append)
    wakeline.on("escalation.raised", events.append)
    stop = desk.ask(tenant="acme")
    until(lambda: len(events) == 2)
    assert desk.carry_on(stop) == "declined"
    decided, raised = events
    assert (decided.data["status"], decided.data["approval_id"]) == ("expired", stop.approval_id)
    assert raised.data["reason"] == "the request to call refund expired with no decision"
    assert (raised.run_id, raised.agent, raised.labels["tenant"]) == (
        stop.run_id,
        "support",
        "acme",
    )
    assert len(wakeline.inspect(stop.run_id).escalations) == 1


def test_an_expiry_reaches_a_process_that_did_not_ask(queue_store):
    run_id = elsewhere("print(Desk(expires=1).ask().run_id)", queue_store).finish().strip()
    told = []
    wakeline.on("escalation.raised", told.append)
    wakeline.instrument()
    assert [each.run_id for each in until(lambda: told)] == [run_id]


def test_an_expiry_that_nobody_subscribes_to_is_logged(monkeypatch):
    internals.set_limits(monkeypatch, expiry_head_start=0.5)
    entries = []
    wakeline.instrument(log=wakeline.Log("prod", drain=entries.append))
    Desk(expires=1).ask()
    until(lambda: "expired with no decision" in str(entries))


@pytest.mark.parametrize("outcome", ["approved", "denied", "expired"])
def test_a_run_continues_by_itself(outcome):
    desk, answers = Desk(expires=1 if outcome == "expired" else 60), []
    wakeline.on_decided(lambda request: answers.append((request.status, desk.carry_on(request))))
    stop = desk.ask()
    if outcome != "expired":
        (wakeline.approve if outcome == "approved" else wakeline.deny)(stop.approval_id)
    assert until(lambda: answers) == [(outcome, "paid 250" if desk.paid else "declined")]
    assert (status(stop.run_id), len(desk.paid)) == ("completed", outcome == "approved")


def test_it_waits_for_the_last_request_and_ends_when_the_function_returns():
    desk, told = Desk(), []
    wakeline.on_decided(told.append)
    with pytest.raises(wakeline.ApprovalRequired), wakeline.agent("two"):
        with pytest.raises(wakeline.ApprovalRequired):
            desk.refund("A", 1)
        desk.refund("B", 2)
    first, second = ids()
    wakeline.approve(second)
    settle()
    assert told == []
    wakeline.deny(first)
    until(lambda: told)
    settle()
    assert [each.id for each in told] == [first]


def test_a_decision_made_before_the_run_has_stopped_is_delivered_after_that():
    desk, seen = Desk(), []
    wakeline.on_decided(lambda request: seen.append(wakeline.inspect(request.run_id).run))
    with wakeline.agent("slow"):
        with pytest.raises(wakeline.ApprovalRequired) as stop:
            desk.refund("A", 1)
        wakeline.approve(stop.value.approval_id)
        contextvars.Context().run(settle)  # outside the run
        assert seen == []
    assert [(run.agent, run.status) for run in until(lambda: seen)] == [("slow", "blocked")]


def test_runs_that_need_no_help_are_not_delivered():
    desk, told = Desk(), []
    by_hand, aborted, paused = desk.ask(), desk.ask(), desk.ask()
    for stop in (by_hand, aborted, paused):
        wakeline.approve(stop.approval_id)
    desk.carry_on(by_hand)
    wakeline.abort(aborted.run_id)
    wakeline.pause(paused.run_id)
    wakeline.on_decided(told.append)
    stop_approving = wakeline.on("run.blocked", lambda _: wakeline.approve(*ids()))
    assert Desk(wait=30).support() == "paid 250"
    stop_approving()
    settle()
    assert told == []


def test_each_agent_goes_to_its_own_subscriber_until_it_unsubscribes():
    billing, anyone = [], []
    unsubscribe = wakeline.on_decided(billing.append, agent="billing")
    for name in ("support", "billing"):
        wakeline.approve(Desk(name).ask().approval_id)
    until(lambda: billing)
    wakeline.on_decided(anyone.append)
    unsubscribe()
    wakeline.approve(Desk("billing").ask().approval_id)
    until(lambda: len(anyone) == 2)
    assert (len(billing), sorted(each.agent for each in anyone)) == (1, ["billing", "support"])


@pytest.mark.parametrize("change", ["a closer one subscribes", "it unsubscribes"])
def test_a_run_goes_to_whoever_subscribes_when_it_is_taken(change, monkeypatch):
    first, second, found, changed = [], [], threading.Event(), threading.Event()
    internals.spy(monkeypatch, "lease a delivery", lambda *_: (found.set(), changed.wait(30)))
    stop = Desk().ask()
    wakeline.approve(stop.approval_id)
    unsubscribe = wakeline.on_decided(first.append)
    assert found.wait(30)
    if change == "it unsubscribes":
        unsubscribe()
        changed.set()
        settle()
    wakeline.on_decided(second.append, agent="support")
    changed.set()
    until(lambda: first or second)
    assert (first, [each.id for each in second]) == ([], [stop.approval_id])


def test_a_run_that_blocks_again_is_delivered_again():
    desk = Desk()

    @wakeline.agent
    def twice():
        return desk.refund("A", 1), desk.refund("B", 2)

    wakeline.on_decided(lambda request: wakeline.context(run_id=request.run_id)(twice)())
    wakeline.on("approval.requested", lambda event: wakeline.approve(event.data["approval_id"]))
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        twice()
    until(lambda: status(stop.value.run_id) == "completed")
    assert desk.paid == [("A", 1), ("B", 2)]


def test_a_subscription_outlives_shutdown():
    told = []
    wakeline.on_decided(told.append)
    wakeline.shutdown()
    wakeline.instrument()
    wakeline.approve(Desk().ask().approval_id)
    until(lambda: told)


def test_processes_that_start_later_share_the_runs_once_each(queue_store):
    stops = [Desk().ask() for _ in range(12)]
    for stop in stops:
        wakeline.approve(stop.approval_id)
    code = (
        "wakeline.on_decided(lambda r: (sys.stdout.write(r.id + ' '), Desk().carry_on(r)))\n"
        "sys.stdin.read()"
    )
    with elsewhere(code, queue_store) as one, elsewhere(code, queue_store) as other:
        until(lambda: {status(stop.run_id) for stop in stops}.isdisjoint({"blocked", "running"}))
        delivered = (one.finish() + other.finish()).split()
    assert {(run.status, run.reason) for run in wakeline.list_runs()} == {("completed", None)}
    assert sorted(delivered) == sorted(stop.approval_id for stop in stops)


def test_a_lease_holds_while_its_process_lives_and_no_longer(queue_store):
    desk, told = Desk(), []
    stop = desk.ask()
    wakeline.approve(stop.approval_id)
    code = (
        "import pytest\nfrom tests.support import internals\n"
        "internals.set_limits(pytest.MonkeyPatch(), continuation_lease=1.5, poll_seconds=0.02)\n"
        "def slow(_):\n"
        "    for _ in range(60): print(flush=True); time.sleep(2)\n"
        "wakeline.on_decided(slow)\nsys.stdin.read()"
    )
    with elsewhere(code, queue_store) as holder:
        holder.stdout.readline()
        wakeline.on_decided(told.append)
        holder.stdout.readline()
        assert told == []
    assert [each.id for each in until(lambda: told)] == [stop.approval_id]


def test_a_function_that_raises_is_called_five_times_and_then_the_run_escalates(monkeypatch):
    retries = len(internals.limit("continuation_retries"))
    internals.set_limits(monkeypatch, continuation_retries=(0,) * retries)
    calls, raised = [], []
    wakeline.on("escalation.raised", raised.append)
    wakeline.on_decided(lambda request: calls.append(request) or {}["SECRET"])
    stop = Desk().ask()
    wakeline.approve(stop.approval_id)
    until(lambda: raised)
    settle()
    [escalation] = wakeline.inspect(stop.run_id).escalations
    assert (len(calls), status(stop.run_id), escalation.source) == (5, "blocked", "continuation")
    assert escalation.reason == raised[0].data["reason"]
    assert escalation.reason.endswith("the last raised KeyError")


def test_a_function_that_raises_after_the_run_has_left_blocked_is_not_called_again(monkeypatch):
    internals.set_limits(monkeypatch, continuation_retries=(0,))
    calls = []

    def fail(request):
        calls.append(request)
        with wakeline.context(run_id=request.run_id), wakeline.agent("support"):
            raise ConnectionError

    wakeline.on_decided(fail)
    stop = Desk().ask()
    wakeline.approve(stop.approval_id)
    until(lambda: status(stop.run_id) == "failed")
    settle()
    assert (len(calls), wakeline.inspect(stop.run_id).escalations) == (1, [])


async def test_an_async_function_runs_on_the_loop_that_subscribed():
    loops = asyncio.Queue()

    async def note(request):
        loops.put_nowait(asyncio.get_running_loop())

    wakeline.on_decided(note)
    wakeline.approve(Desk().ask().approval_id)
    assert await asyncio.wait_for(loops.get(), 30) is asyncio.get_running_loop()


def test_on_decided_needs_a_function_and_a_store():
    with pytest.raises(wakeline.ConfigurationError, match="function"):
        wakeline.on_decided("support")
    wakeline.instrument(store=False)
    with pytest.raises(wakeline.StoreError):
        wakeline.on_decided(print)


async def test_a_cancelled_continuation_is_blocked_again_and_a_cancelled_first_attempt_aborted():
    desk, paid = Desk(), asyncio.Event()

    @wakeline.agent
    async def billing(hang):
        answer = desk.refund("A", 1) if hang != "at once" else None
        if hang:
            paid.set()
            await asyncio.Event().wait()
        return answer

    @wakeline.agent
    async def support(hang=False):
        return await billing(hang)

    async def cancel(run_id, hang):
        paid.clear()
        task = asyncio.create_task(wakeline.context(run_id=run_id)(support)(hang))
        await paid.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        state = wakeline.inspect(run_id)
        return [(run.status, run.reason) for run in (state.run, *state.children)]

    assert await cancel("first", "at once") == [("aborted", "cancelled")] * 2
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        await support()
    wakeline.approve(stop.value.approval_id)
    assert await cancel(stop.value.run_id, "after paying") == [("blocked", "cancelled")] * 2

    answers = asyncio.Queue()

    async def carry_on(request):
        answers.put_nowait(await wakeline.context(run_id=request.run_id)(support)())

    wakeline.on_decided(carry_on)
    assert (await asyncio.wait_for(answers.get(), 30), desk.paid) == ("paid 1", [("A", 1)])


@pytest.mark.parametrize("ending", ["blocked", "aborted"])
def test_cancelling_a_continuations_stream_is_no_abort(ending):
    desk, inside, go_on = Desk(), threading.Event(), threading.Event()
    stop = desk.ask()
    wakeline.approve(stop.approval_id)

    @wakeline.context(run_id=stop.run_id)
    @wakeline.agent
    def support():
        inside.set()
        go_on.wait(30)
        desk.refund("A-17", 250)

    handle = wakeline.stream(support)
    inside.wait(30)
    if ending == "aborted":
        wakeline.abort(stop.run_id, reason="cancelled")
    handle.cancel()
    go_on.set()
    with pytest.raises(wakeline.RunAborted):
        handle.result(30)
    assert (status(stop.run_id), desk.paid) == (ending, [])
    if ending == "blocked":
        assert desk.carry_on(stop) == "paid 250"


async def test_a_continuation_cancelled_while_it_waits_keeps_its_request():
    def attempt(wait):
        @wakeline.tool(approval=wakeline.Approval(wait=wait))
        async def send(): ...

        return wakeline.context(run_id="job")(wakeline.agent("mail")(send))()

    with pytest.raises(wakeline.ApprovalRequired) as stop:
        await attempt(0)
    waiting = asyncio.Event()
    wakeline.on("run.blocked", lambda _: waiting.set())
    task = asyncio.create_task(attempt(30))
    await waiting.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (status("job"), ids()) == ("blocked", [stop.value.approval_id])


@pytest.mark.parametrize(("where", "meanwhile"), [({}, "blocked"), ({"tenant": "acme"}, "paused")])
def test_a_run_that_a_kill_switch_holds_is_continued_once_enabled(where, meanwhile, caplog):
    desk = Desk()
    stop = desk.ask(tenant="acme")
    wakeline.on_decided(desk.carry_on, agent="support")
    wakeline.disable(agent="support", where=where)
    wakeline.approve(stop.approval_id)
    until(lambda: "after `wakeline enable`" in caplog.text)
    settle()
    assert (status(stop.run_id), desk.paid) == (meanwhile, [])
    wakeline.enable(agent="support", where=where)
    until(lambda: status(stop.run_id) == "completed")
    assert desk.paid == [("A-17", 250)]


def test_a_stop_that_comes_before_the_run_is_reached_is_tried_again():
    desk, stops = Desk(), [wakeline.RunPaused("another run is paused", run_id="other")]

    def carry_on(request):
        if stops:
            raise stops.pop()
        desk.carry_on(request)

    wakeline.on_decided(carry_on)
    run_id = wakeline.approve(desk.ask().approval_id).run_id
    until(lambda: status(run_id) == "completed")
