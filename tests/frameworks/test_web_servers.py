"""A run's budget reaches the bodies of Django and Werkzeug, and eventlet's green threads."""

import subprocess
import sys

import pytest
from django.http import StreamingHttpResponse
from werkzeug import Response

import wakeline

BUDGET = wakeline.Budget(tool_calls=2)
RESPONSES = {
    "werkzeug": Response,
    "django": lambda body: StreamingHttpResponse(body, content_type="text/plain", charset="utf-8"),
}


@wakeline.tool
def search():
    return b"found"


def in_a_block(view):
    def endpoint():
        with wakeline.agent("talk", budget=BUDGET):
            return view()

    return endpoint


@pytest.mark.parametrize("library", RESPONSES)
@pytest.mark.parametrize("as_agent", [wakeline.agent("talk", budget=BUDGET), in_a_block])
def test_a_returned_body_is_held_to_the_budget(library, as_agent):
    wakeline.instrument()
    response = as_agent(lambda: RESPONSES[library](search() for _ in range(5)))()
    with pytest.raises(wakeline.BudgetExceeded):
        list(response if library == "django" else response.iter_encoded())
    (run,) = wakeline.list_runs()
    assert (run.tool_calls, run.status) == (2, "failed")


def test_eventlets_threads_belong_to_their_starters_run():
    source = """
import eventlet, eventlet.tpool, wakeline

def tell():
    print(wakeline.current_run() is not None)

wakeline.instrument()
eventlet.spawn_n(tell)
with wakeline.agent("mine"):
    pool = eventlet.GreenPool()
    for start in eventlet.spawn, eventlet.spawn_n, pool.spawn, eventlet.tpool.execute:
        eventlet.sleep(0)
        start(tell)
    pool.waitall()
"""
    printed = subprocess.check_output([sys.executable, "-c", source], text=True)
    assert printed.split() == ["False", *["True"] * 4]
