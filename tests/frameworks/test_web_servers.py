"""Gates reach Django's bodies and rows, Werkzeug's bodies, and eventlet's green threads."""

import subprocess
import sys

import django
import pytest
from django.conf import settings
from django.db import models
from django.http import StreamingHttpResponse
from django.utils.functional import SimpleLazyObject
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


@pytest.mark.parametrize("lazy", [False, True])
def test_an_approval_is_for_the_django_row_that_the_tool_captured(lazy, wakeline_capture):
    if not settings.configured:
        settings.configure(LOGGING_CONFIG=None)
    django.setup()

    class Meta:
        app_label = f"shop_{lazy}"

    customer = type("Customer", (models.Model,), {"Meta": Meta, "__module__": __name__})

    def close_account(number):
        user = SimpleLazyObject(lambda: customer(id=number)) if lazy else customer(id=number)
        assert user.pk == number
        with wakeline.context(run_id="job"):
            return wakeline.tool("close", approval=True)(lambda: user.pk)()

    for number in 1, 2:
        with pytest.raises(wakeline.ApprovalRequired) as stop:
            close_account(number)
        assert list(wakeline.approve(stop.value.approval_id).captured["user"].values()) == [
            [number]
        ]
    assert close_account(1) == 1
