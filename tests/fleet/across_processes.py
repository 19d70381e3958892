"""Tests of limits and switches that run on both databases. `target` is the store's address."""

import os
import time
from contextlib import ExitStack

import pytest

import wakeline
from tests.store.support import start_python
from tests.support.receiver import until

RACER = """
import os, sys, wakeline

wakeline.instrument(integrations=[], prices={"m": {"input": 1, "output": 1}})
wakeline.on("limit.spent", lambda event: print("told"))
print("ready", flush=True)
hangs = input() == "hang"
try:
    while True:
        with wakeline.model("m") as call:
            print("called", flush=True)
            if hangs:
                input()
            call.usage(input=1, output=1)
except wakeline.BudgetExceeded:
    pass
"""


def send(child, line):
    child.stdin.write(line + "\n")
    child.stdin.flush()


def test_eight_processes_make_exactly_100_calls_though_one_is_killed(target):
    wakeline.set_limit("race", per="month", model_calls=100, tokens=10**6)
    with ExitStack() as stack:
        victim, *others = [stack.enter_context(start_python(RACER, store=target)) for _ in range(8)]
        assert [each.stdout.readline() for each in (victim, *others)] == ["ready\n"] * 8
        send(victim, "hang")
        assert victim.stdout.readline() == "called\n"
        [before] = wakeline.list_limits()[0].usage
        for each in others:
            send(each, "go")
        victim.kill()
        victim.wait()
        said = "".join(each.finish() for each in others).split()
    assert (said.count("called"), said.count("told")) == (99, 1)
    [after] = wakeline.list_limits()[0].usage
    assert (before.model_calls, before.tokens, before.estimated_calls) == (1, 0, 0)
    # The dead process's reserve is spend, at its estimate.
    assert (after.model_calls, after.tokens, after.estimated_calls) == (100, 99 * 2 + 1024, 1)
    wakeline.set_limit("race", per="month", model_calls=101)
    with wakeline.model("m"):
        pass


def test_a_switch_from_another_process_holds_within_a_second(target):
    wakeline.instrument(integrations=[])
    refund = wakeline.tool("refund")(lambda: "paid")
    assert refund() == "paid"
    code = (
        "import wakeline; wakeline.disable(tool='refund', by='ops', reason='pays twice'); print()"
    )
    with start_python(code, store=target) as operator:
        operator.stdout.readline()
        time.sleep(1)  # the promise itself
        with pytest.raises(wakeline.ApprovalDenied, match="pays twice"):
            refund()
        operator.finish()
    wakeline.enable(tool="refund", by="lead")
    assert refund() == "paid"
    [switch] = wakeline.list_disabled(history=True)
    assert (switch.tool, switch.by, switch.enabled_by) == ("refund", "ops", "lead")


def test_processes_share_a_policys_limit_by_name(target, tmp_path):
    (policy := tmp_path / "p.toml").write_text('[limits.few]\nper="month"\nmodel_calls=3\n')
    with start_python(RACER, store=target, env={"WAKELINE_POLICY": os.fspath(policy)}) as child:
        send(child, "go")
        assert child.finish().count("called") == 3
    assert wakeline.list_limits() == []  # it is not written to the store
    wakeline.instrument(integrations=[], policy=policy)
    until(lambda: wakeline.list_limits()[0].usage[0].spent)
    with pytest.raises(wakeline.BudgetExceeded), wakeline.model("m"):
        pass
