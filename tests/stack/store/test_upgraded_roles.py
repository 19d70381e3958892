import re
import subprocess
import uuid

import psycopg

import wakeline
from tests.store.sample import RELEASES
from tests.store.support import ROOT
from wakeline.store import migrations


def rights(target, manual, suffix):
    """Make the roles as this edition of the manual says. Returns what reads their rights."""
    [grants] = re.findall(r"```sql\n(.*?)```", manual, re.DOTALL)
    with psycopg.connect(target, autocommit=True) as connection:
        connection.execute(re.sub(r"wakeline_(worker|operator)", rf"\1_{suffix}", grants))

    def read():
        sql = """SELECT role, relname, attname, privilege FROM pg_class
            JOIN pg_attribute ON attrelid = pg_class.oid AND attnum > 0,
            unnest(ARRAY['worker', 'operator']) role,
            unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) privilege
            WHERE relkind = 'r' AND relnamespace = 'wakeline'::regnamespace AND CASE privilege
            WHEN 'DELETE' THEN has_table_privilege(role || %(end)s, pg_class.oid, privilege)
            ELSE has_column_privilege(role || %(end)s, pg_class.oid, attnum, privilege) END"""
        with psycopg.connect(target) as connection:
            return set(connection.execute(sql, {"end": f"_{suffix}"}))

    return read


def test_an_upgrade_gives_the_released_roles_what_the_manual_gives_new_ones(target, monkeypatch):
    with monkeypatch.context() as then:
        then.setattr(migrations, "MIGRATIONS", migrations.MIGRATIONS[:1])
        wakeline.instrument()
        wakeline.shutdown()
    show = ["git", "-C", ROOT, "show", f"{RELEASES[1]}:docs/production.md"]
    released = rights(target, subprocess.check_output(show, text=True), uuid.uuid4().hex)
    before = released()
    assert wakeline.list_runs() == []
    today = rights(target, (ROOT / "docs/production.md").read_text(), uuid.uuid4().hex)
    assert before < released() == today()
