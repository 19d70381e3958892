import re
import uuid

import psycopg
import pytest

import wakeline
from tests.fleet.across_processes import *  # noqa: F403
from tests.store.support import ROOT


def test_a_worker_adds_usage_and_only_an_operator_changes_rules(target):
    wakeline.set_limit("daily", per="month", model_calls=1, each="tenant")
    wakeline.disable(tool="refund")
    suffix = uuid.uuid4().hex
    [grants] = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/production.md").read_text(), re.DOTALL)
    with psycopg.connect(target, autocommit=True) as connection:
        connection.execute(re.sub(r"wakeline_(worker|operator)", rf"\1_{suffix}", grants))

    def become(role):
        wakeline.shutdown()
        joint = "&" if "?" in target else "?"
        wakeline.instrument(store=f"{target}{joint}options=-c%20role%3D{role}_{suffix}")

    changes = [
        lambda: wakeline.set_limit("daily", per="month", model_calls=9),
        lambda: wakeline.remove_limit("daily"),
        lambda: wakeline.enable(tool="refund"),
        lambda: wakeline.disable(tool="search"),
    ]
    become("worker")
    with wakeline.context(labels={"tenant": "acme"}):
        with wakeline.model("m") as call:
            call.usage(input=3, output=4)
        with pytest.raises(wakeline.BudgetExceeded), wakeline.model("m"):
            pass
    assert [(row.key, row.tokens) for row in wakeline.list_limits()[0].usage] == [("acme", 7)]
    for change in changes:
        with pytest.raises(wakeline.StoreError, match="permission"):
            change()
    become("operator")
    for change in changes:
        change()
    wakeline.cleanup()
    assert [switch.tool for switch in wakeline.list_disabled()] == ["search"]
