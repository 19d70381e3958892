"""Small agents for the tests of scores."""

import os
import subprocess
import sys
from contextlib import suppress

import wakeline


@wakeline.tool
def search(query="same"):
    return f"found {query}"


@wakeline.tool(expected_errors=(KeyError,))
def fetch(error, key=None):
    raise error


def think(tokens=0, model="m"):
    """A million tokens of "m" cost a dollar."""
    with wakeline.model(model, provider="test") as call:
        call.usage(input=tokens, output=0)


def searches(count):
    for query in range(count):
        search(query)


def swallow(error, key=None):
    with suppress(error):
        fetch(error, key)


def crash():
    raise RuntimeError


def run(work=None, agent="a", *, passed=None, case=None, version=None, **options):
    """Do `work` in a run, record its outcome if one is given, and return its id."""
    with (
        suppress(RuntimeError, KeyError, wakeline.WakelineError),
        wakeline.context(case=case, version=version),
        wakeline.agent(agent, **options) as handle,
    ):
        if work:
            work()
    if passed is not None:
        wakeline.record_outcome(handle.id, passed)
    return handle.id


def risk(run_id=None):
    return wakeline.inspect(run_id or wakeline.current_run().id).run.risk


def trust(agent="a"):
    return wakeline.agent_stats(agent).trust


def elsewhere(store, code):
    """Run code in another process on the same store."""
    assert wakeline.flush()
    program = f"import os, wakeline\nwakeline.instrument()\n{code}"
    environment = os.environ | {"WAKELINE_STORE": str(store)}
    return subprocess.run([sys.executable, "-c", program], env=environment).returncode
