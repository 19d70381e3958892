"""The contract on a real PostgreSQL server, and what is particular to one."""

import os
import re
import signal
import uuid
from contextlib import closing, suppress

import psycopg
import pytest

import wakeline
from tests.stack.rig.process import eventually, free_address
from tests.store.contract import Contract, count, counter, record
from tests.store.sample import VERSIONS, check, load, tables_of
from tests.store.support import ROOT, start_python
from tests.store.upkeep import Upkeep, refund
from wakeline.store import active, migrations, postgres, postgres_pool, spans


class TestContract(Contract):
    pass


class TestUpkeep(Upkeep):
    pass


@pytest.mark.parametrize("version", VERSIONS)
def test_the_rows_of_each_released_format_still_work(version, target, monkeypatch):
    with monkeypatch.context() as then, closing(load(version, ":memory:")) as sample:
        then.setattr(migrations, "MIGRATIONS", migrations.MIGRATIONS[:version])
        with active.configure(target).transaction() as tx:
            tx.execute("DELETE FROM meta")
            for table in tables_of(sample):
                tx.insert(table, sample.execute(f"SELECT * FROM {table}").fetchall())
            tx.query("SELECT setval(pg_get_serial_sequence('spans', 'seq'), MAX(seq)) FROM spans")
        active.reset()
    check(target, version)


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
def elsewhere(target, tmp_path):
    """Starts a process that shares nothing with this one but the database."""
    (home := tmp_path / "other machine").mkdir()
    env = {"XDG_CACHE_HOME": str(home), "WAKELINE_DATA_DIR": str(home)}
    prelude = "import sys, time, wakeline; wakeline.instrument()\nif True:"
    return lambda code, *arguments, store=target: start_python(
        prelude + code, *arguments, store=store, env=env, cwd=home
    )


@pytest.fixture
def roles(target):
    """The URLs of a worker and an operator, set up by the very SQL in the docs."""
    [grants] = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/production.md").read_text(), re.DOTALL)
    suffix = uuid.uuid4().hex[:8]
    active.configure(target)
    active.reset()
    sql(target, re.sub(r"wakeline_(worker|operator)", rf"\1_{suffix}", grants))
    return [target.replace("postgres@", f"{role}_{suffix}@") for role in ("worker", "operator")]


SUPPORT = """
    @wakeline.tool(approval=True)
    def refund(order):
        print("refunded")

    try:
        with wakeline.context(run_id="job", version="1", case="c"), wakeline.workflow("support"):
            wakeline.checkpoint("started")
            wakeline.record_change("api", "orders")
            wakeline.escalate("large order")
            refund("order-1")
    except wakeline.ApprovalRequired as stop:
        print(stop.approval_id)
    assert wakeline.flush()
"""


def test_a_worker_asks_an_operator_grants_and_another_worker_goes_on(roles, elsewhere):
    worker, operator = roles
    approval_id = elsewhere(SUPPORT, store=worker).finish().strip()

    wakeline.instrument(store=worker)
    for attempt in (
        lambda: wakeline.approve(approval_id),
        lambda: wakeline.record_outcome("job", True),
        lambda: wakeline.pause("job"),
    ):
        with pytest.raises(wakeline.StoreError, match="permission denied"):
            attempt()
    assert elsewhere(SUPPORT, store=worker).finish().strip() == approval_id

    wakeline.instrument(store=operator)
    wakeline.approve(approval_id, by="ops")
    assert elsewhere(SUPPORT, store=worker).finish() == "refunded\n"
    wakeline.record_outcome("job", True)
    assert wakeline.inspect("job").run.status == "completed"
    assert wakeline.workflow_stats("support").runs == 1
    assert wakeline.agent_stats("support").trust.confirmed > 0
    assert len(wakeline.inspect("job").changes) == len(wakeline.list_commits()) * 3
    assert wakeline.cleanup(run_retention=0, content_retention=0).runs == 1


def test_the_roles_cover_every_table(roles):
    def tables_without(url, check):
        found = sql(
            url,
            f"""SELECT relname FROM pg_class WHERE relkind = 'r'
            AND relnamespace = 'wakeline'::regnamespace AND NOT {check}""",
        )
        return {name for (name,) in found}

    worker, operator = roles
    unwritable = tables_without(worker, "has_any_column_privilege(oid, 'INSERT')")
    assert unwritable == {"meta", "decisions", "signals", "outcomes", "limits", "switches"}
    kept = tables_without(operator, "has_table_privilege(oid, 'DELETE')")
    assert kept == {"meta", "changes", "changes_head"}


def test_a_worker_cannot_grant_with_sql_of_its_own(roles):
    worker, _ = roles
    wakeline.instrument(store=worker)

    def ask():
        with wakeline.context(run_id="job"), wakeline.agent("a"):
            refund("order-1")

    with pytest.raises(wakeline.ApprovalRequired):
        ask()
    for statement in (
        "INSERT INTO decisions SELECT id, run_id, 1, 'me', NULL, 1, 0 FROM approvals",
        "UPDATE decisions SET approved = 1",
        "UPDATE approvals SET waived = 1",
        "UPDATE approvals SET digest = 'of another call'",
        "DELETE FROM approvals",
        "INSERT INTO approvals SELECT * FROM approvals ON CONFLICT (id) DO UPDATE SET digest = ''",
        "INSERT INTO outcomes VALUES ('job', 1, 'a', '', 1, NULL, 1)",
        "UPDATE outcomes SET agent = 'a'",
        "ALTER TABLE decisions RENAME TO old",
        "CREATE TABLE ours ()",
        "DELETE FROM signals",
        "UPDATE changes SET body = ''",
        "UPDATE meta SET value = ''",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            sql(worker, f"SET search_path = wakeline; {statement}")
    forged_waiver = """INSERT INTO wakeline.approvals SELECT 'forged', run_id, caller_id, agent,
        tool, digest, arguments, reason, 1, expires_ns, 1, 0, 0 FROM wakeline.approvals"""
    sql(worker, forged_waiver)
    with pytest.raises(wakeline.ApprovalRequired):
        ask()
    sql(worker, "UPDATE wakeline.approvals SET used_ns = 1")  # as if it had been allowed before
    with pytest.raises(wakeline.ApprovalRequired):
        ask()


def test_a_worker_cannot_take_another_agents_outcomes_to_earn_a_waiver(roles):
    worker, operator = roles
    trusted = wakeline.tool("t", approval=wakeline.Approval(until_trust=0.5))(lambda: "ran")
    wakeline.instrument(store=operator)
    for _ in range(10):
        with wakeline.agent("proven") as run:
            pass
        wakeline.record_outcome(run.id, True)
    wakeline.instrument(store=worker)
    assert wakeline.agent("proven")(trusted)() == "ran"
    assert wakeline.flush()
    for table in "runs", "evidence":
        sql(worker, f"UPDATE wakeline.{table} SET agent = 'new'")
    with pytest.raises(wakeline.ApprovalRequired):
        wakeline.agent("new")(trusted)()


def test_pause_and_abort_reach_another_machine_and_its_child_runs(target, elsewhere):
    code = """
    try:
        with wakeline.context(parent_run_id=sys.argv[1]), wakeline.agent("remote") as run:
            wakeline.flush()
            print(run.id, flush=True)
            while True:
                with wakeline.tool("step"):
                    time.sleep(0.02)
    except wakeline.RunStopped as stop:
        print(type(stop).__name__)
    """
    wakeline.instrument()
    with suppress(wakeline.RunAborted), wakeline.agent("parent") as parent:
        wakeline.flush()
        with elsewhere(code, parent.id) as paused, elsewhere(code, parent.id) as aborted:
            paused_id, _ = (child.stdout.readline().strip() for child in (paused, aborted))
            children = wakeline.inspect(parent.id).children
            assert [child.status for child in children] == ["running", "running"]
            wakeline.pause(paused_id)
            assert paused.finish() == "RunPaused\n"
            wakeline.abort(parent.id)
            assert aborted.finish() == "RunAborted\n"


def test_another_machines_run_is_dead_only_once_it_is_gone_and_silent(elsewhere, monkeypatch):
    code = """
    with wakeline.context(run_id="job"), wakeline.agent("a"):
        print(flush=True)
        time.sleep(60)
    """

    def status(silent_for):
        monkeypatch.setattr(postgres, "SILENT_FOR", silent_for)
        return wakeline.inspect("job").run.status

    with elsewhere(code) as child:
        child.stdout.readline()
        child.freeze()
        assert status(silent_for=0) == "running"
    assert status(silent_for=60) == "running"  # it might be reconnecting
    eventually(lambda: status(silent_for=0) == "failed")


def test_a_batch_whose_commit_was_not_acknowledged_is_written_once(target, monkeypatch):
    store, execute, lost = active.configure(target), postgres._Tx.execute, []

    def lose_the_first_answer(tx, statement, params=()):
        changed = execute(tx, statement, params)
        if statement == "COMMIT" and not lost:
            lost.append(statement)
            raise store.engine.pool.failure(psycopg.OperationalError("connection lost"))
        return changed

    monkeypatch.setattr(postgres._Tx, "execute", lose_the_first_answer)
    store.later(count)
    eventually(store.flush)
    assert (lost, counter(store)) == (["COMMIT"], 1)


def test_following_spans_waits_for_a_slower_writer(target):
    store = active.configure(target)
    record(store, {})
    copy = """INSERT INTO wakeline.spans (trace_id, span_id, name, span_name, status, started_ns,
        ended_ns, attributes, written_ns) VALUES ('t', 's', 'slow', '', '', 1, 2, '{}', 3)"""
    with psycopg.connect(target) as slow:
        slow.execute(copy)
        record(store, {})
        with store.reading() as tx:
            assert spans.after(tx, 1) == []
    with store.reading() as tx:
        assert [row.name for row in spans.after(tx, 1)] == ["slow", "span"]


def test_a_server_that_freezes_is_given_up_on(target, monkeypatch):
    monkeypatch.setattr(postgres_pool, "ANSWER_WITHIN", 0.3)
    monkeypatch.setattr(postgres_pool, "REST_AFTER_TIMEOUT", 0.3)
    store = active.configure(target)
    with store.reading() as tx:
        [(backend,)] = tx.query("SELECT pg_backend_pid()")
    os.kill(backend, signal.SIGSTOP)
    try:
        with pytest.raises(wakeline.StoreError, match="did not answer"), store.transaction():
            pass
    finally:
        os.kill(backend, signal.SIGCONT)
    store.later(count)
    eventually(store.flush)


@pytest.mark.parametrize(
    "form", ["postgresql://u:hunter2@{}/db", "postgres://{}/db?password=hunter2"]
)
def test_a_server_that_is_down_stops_no_start_and_no_message_has_the_password(form, caplog):
    wakeline.instrument(store=form.format(free_address()))
    with pytest.raises(wakeline.StoreError, match="refused") as caught, wakeline.agent("a"):
        wakeline.checkpoint(1)
    wakeline.shutdown()
    assert "unavailable" in caplog.text
    assert "hunter2" not in caplog.text + str(caught.value)


def test_a_wrong_database_or_role_is_refused_at_once(target):
    name = f"role_{uuid.uuid4().hex}"
    sql(target, f"CREATE ROLE {name} LOGIN")
    for url, cause in (
        (target.replace("postgres@", "postgres:hunter2@") + "x", "does not exist"),
        (target.replace("postgres@", f"{name}:hunter2@"), "owner has to open it first"),
    ):
        with pytest.raises(wakeline.ConfigurationError, match=cause) as caught:
            wakeline.instrument(store=url)
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("committed", [True, False])
def test_a_batch_in_doubt_at_the_exit_is_written_once(committed, target, monkeypatch):
    store, execute, lost = active.configure(target), postgres._Tx.execute, []

    def go_down_at_the_commit(tx, statement, params=()):
        if statement == "COMMIT" and not lost:
            lost.append(committed and execute(tx, statement, params))
        if lost:
            raise store.engine.pool.failure(psycopg.OperationalError("connection lost"))
        return execute(tx, statement, params)

    with monkeypatch.context() as outage:
        outage.setattr(postgres._Tx, "execute", go_down_at_the_commit)
        store.later(count)
        active.reset()
    assert len(list(store.engine.spool.iterdir())) == 1
    assert counter(active.configure(target)) == 1


def test_threads_that_start_the_first_runs_of_a_process_at_once_all_finish(target):
    code = """
        import sys, threading, time, wakeline

        def linger(event, details):  # before the file is made that shows that this process lives
            if event == "open" and "processes" in str(details[0]):
                time.sleep(0.3)

        def work(name):
            with wakeline.context(run_id=name), wakeline.agent("a"):
                pass

        wakeline.instrument()
        sys.addaudithook(linger)
        threads = [threading.Thread(target=work, args=[name], daemon=True) for name in "abc"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(5)
        print(sum(thread.is_alive() for thread in threads))
    """
    assert start_python(code, store=target).finish() == "0\n"
    assert [run.status for run in wakeline.list_runs()] == ["completed"] * 3
