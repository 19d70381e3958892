"""Tests of `forget` that run on both databases. `target` is the store's address."""

from contextlib import nullcontext, suppress

import pytest

import wakeline
from tests.support import internals
from tests.support.commands import cli
from tests.support.receiver import HttpReceiver
from wakeline.store import erasure


def spend():
    with wakeline.model("gpt-4o", provider="openai") as call:
        call.usage(input=2000, output=500)


def serve(name, folder):
    """Leave `name` in every place that takes a user's text."""
    (folder := folder / f"files-{name[0]}").mkdir()
    (folder / f"{name}.txt").write_text(f"{name} before")

    @wakeline.tool(approval=True, watch=folder)
    def write(text: str):
        (folder / f"{name}.txt").write_text(text)
        return text

    @wakeline.agent
    def support(question):
        spend()
        wakeline.checkpoint({"of": name})
        wakeline.escalate(f"{name} is cross")
        wakeline.record_change("api", f"orders/{name}")
        return write(f"{name} after")

    echo = wakeline.tool("echo")(lambda text: text)
    who = {"user_id": f"{name}-user", "conversation_id": f"{name}-chat", "labels": {"tenant": name}}
    with wakeline.context(**who):
        with pytest.raises(wakeline.ApprovalRequired) as asked:
            support(f"{name} asks")
        wakeline.approve(asked.value.approval_id, note=name, arguments={"text": f"{name} better"})
        with wakeline.context(run_id=asked.value.run_id):
            support(f"{name} asks")
        echo(f"{name} outside any run")
    with wakeline.agent("batch"), wakeline.context(**who):
        spend()
        echo(f"{name} among others")
    wakeline.record_outcome(asked.value.run_id, True, note=name)
    wakeline.score(asked.value.run_id, "tone", 1, note=name)


@pytest.fixture
def served(target, tmp_path):
    with HttpReceiver(listening=False) as down:
        hook = wakeline.Webhook(down.url, secret="whsec_" + "A" * 32)
        wakeline.instrument(
            integrations=[], capture_content=True, endpoint=down.url, webhooks=[hook]
        )
        wakeline.set_limit("daily", per="month", model_calls=3, each="tenant")
        for name in "zebra", "otter":
            wakeline.disable(tool="other", where={"tenant": name})
            wakeline.enable(tool="other", where={"tenant": name})
            serve(name, tmp_path)
        wakeline.shutdown()


def tables_holding(word):
    def holds(row):
        return any(word in (str(v).encode() if not isinstance(v, bytes) else v) for v in row)

    tables = erasure.COVERED | erasure.IMPERSONAL
    return {name for name in tables if any(map(holds, internals.query(f"SELECT * FROM {name}")))}


def test_a_tenant_leaves_every_table_and_the_totals_stay(served):
    def totals():
        stats, usage = wakeline.agent_stats("support"), internals.query("SELECT * FROM meters")
        return wakeline.costs().total, stats.cost, stats.passed_runs, sorted(usage)

    before, holding = totals(), tables_holding(b"zebra")
    assert holding >= erasure.COVERED - {"bookmarks", "commits", "signals", "limits"}
    planned = wakeline.forget(labels={"tenant": "zebra"}, dry_run=True)
    assert tables_holding(b"zebra") == holding
    done = wakeline.forget(labels={"tenant": "zebra"})
    assert (done.runs, done.approvals, done.skipped) == (1, 1, ())
    assert (planned.spans, planned.outbox_spans) == (done.spans, done.outbox_spans)
    assert (tables_holding(b"zebra"), tables_holding(b"otter")) == (set(), holding)
    assert totals() == before
    assert cli("verify").exit_code == 0
    assert all(wakeline.inspect(run.id) for run in wakeline.list_runs())


def test_filters_combine_and_unfinished_runs_and_rules_are_left(target):
    wakeline.instrument(integrations=[], capture_content=True)
    wakeline.set_limit("own", per="day", cost=1, where={"user_id": "zoë"})
    for tenant in "a", "b":
        with wakeline.context(user_id="zoë", labels={"tenant": tenant}), wakeline.agent(tenant):
            pass
    assert wakeline.forget(user_id="zoë", labels={"tenant": "a"}).runs == 1
    assert [run.agent for run in wakeline.list_runs(user_id="zoë")] == ["b"]
    with wakeline.context(user_id="zoë"):
        wakeline.tool("echo")(lambda text: text)("her secret")
        with wakeline.agent("open") as run:
            done = wakeline.forget(user_id="zoë")
    assert (done.runs, done.skipped) == (1, (run.id,))
    assert "the limit 'own'" in done.not_reached[0]
    assert [each.id for each in wakeline.list_runs(user_id="zoë")] == [run.id]
    assert tables_holding(b"her secret") == set()
    for wide in {}, {"user_id": ""}, {"user_id": "zoë", "labels": {"tenant": None}}:
        with pytest.raises(wakeline.ConfigurationError):
            wakeline.forget(**wide)


def work(user, tenant, *, in_run=True, calls=1):
    labels = {"tenant": tenant, "email": f"{user}@mail"}
    run = wakeline.agent("support") if in_run else nullcontext()
    with suppress(wakeline.BudgetExceeded), wakeline.context(user_id=user, labels=labels), run:
        for _ in range(calls):
            spend()


@pytest.mark.parametrize("in_run", [True, False])
def test_a_tenants_total_stands_when_its_users_are_forgotten(target, in_run):
    def calls():
        return {row.key["tenant"]: row.calls for row in wakeline.costs(by="tenant")}

    wakeline.instrument(integrations=[])
    for user in "ann", "ann", "bob":
        work(user, "acme", in_run=in_run)
    for user in "ann", "bob":
        assert wakeline.forget(user_id=user).not_reached[0].endswith("by label: tenant")
        assert (calls(), tables_holding(f"{user}@mail".encode())) == ({"acme": 3}, set())
    wakeline.forget(labels={"tenant": "acme"})
    assert (calls(), tables_holding(b"acme")) == ({None: 3}, set())


def test_a_label_is_no_other_persons_for_being_on_the_run_around_theirs(target):
    wakeline.instrument(integrations=[])
    with wakeline.context(labels={"email": "ann@mail"}), wakeline.agent("front"):
        work("ann", "acme")
    wakeline.forget(user_id="ann")
    assert [run.labels for run in wakeline.list_runs(agent="support")] == [{}]


def test_a_tenants_users_leave_the_limits_unless_they_work_for_another(target):
    wakeline.instrument(integrations=[])
    wakeline.set_limit("users", per="month", model_calls=2, each="user_id")
    work("zelda", "acme", calls=3)
    with wakeline.agent("batch"):
        work("yuri", "acme", in_run=False, calls=3)
    for tenant in "acme", "zeta":
        work("both", tenant)
    hint = cli("forget", "--label", "tenant=ACME", "--yes").stderr
    assert "Did you mean 'acme'?" in hint
    wakeline.forget(labels={"tenant": "acme"})
    assert [row.key for row in wakeline.list_limits()[0].usage] == ["both"]
    assert tables_holding(b"zelda") == tables_holding(b"yuri") == set()
    assert [each.cause for each in wakeline.failures()] == ["limit spent"]
