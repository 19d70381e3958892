"""The pages about runs, mounted under a prefix in someone else's app."""

import html
import re
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

import wakeline
from tests.support import internals
from wakeline import web

MARKUP = '"><img src=x>\x1b\ud800'


def visitor(**options):
    app = web.app(authorize=lambda request: "dana", **options)
    mounted = Starlette(routes=[Mount("/ops/wl", app)])
    return TestClient(mounted, "http://testserver/ops/wl", headers={"accept": "text/html"})


@pytest.fixture
def client():
    prices = {"m": {"input": 1000, "output": 2000}}
    wakeline.instrument(store="store.db", capture_content=True, prices=prices)
    return visitor()


def lines(page):
    """Each line of the waterfall: its depth, and its words."""
    found = re.findall(r'class="line \w+ depth-(\d+).*?<span class="clip">(.*?)<svg', page, re.S)
    return [(int(depth), words(text)) for depth, text in found]


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def step(name):
    with wakeline.tool(name):
        pass


def model(name="m", usage=(100, 50)):
    with wakeline.model(name) as call:
        call.usage(*usage)


def test_each_step_of_a_long_run_is_on_one_page_below_all_that_encloses_it(client):
    with wakeline.agent("outer") as run:
        for part in range(3):
            with wakeline.agent(f"inner{part}"), wakeline.phase("work"):
                for number in range(100):
                    step(f"t{part}-{number}")
        going = lines(client.get(f"/runs/{run.id}").text)
    pages = [lines(client.get(f"/runs/{run.id}?page={n}").text) for n in (1, 2, 3)]
    tools = [line for page in pages for line in page if line[1].startswith("tool")]
    assert tools == [(3, f"tool t{part}-{n}") for part in range(3) for n in range(100)]
    assert pages[1][:3] == [(0, "agent outer"), (1, "agent inner1"), (2, "phase work")]
    assert (1, "agent inner2") not in pages[0]
    assert going[0] == (0, "agent outer running")
    assert going[-1] == (3, "tool t2-99")

    page = client.get(f"/runs/{run.id}?number=250").text
    assert "t2-43" in words(page.partition('aria-label="Chosen step"')[2][:300])


def test_a_filter_finds_the_one_failure_among_many_steps(client):
    with wakeline.agent("outer") as run:
        for number in range(130):
            step(f"t{number}")
        with wakeline.agent("inner"), suppress(KeyError), wakeline.tool("broken"):
            raise KeyError("sku")
    assert lines(client.get(f"/runs/{run.id}?only=failed").text) == [
        (0, "agent outer"),
        (1, "agent inner"),
        (2, "tool broken failed: KeyError: 'sku'"),
    ]


def test_a_wait_for_approval_lies_between_the_attempts(client):
    refund = wakeline.tool("refund", approval=True)(lambda: None)
    attempt = wakeline.agent("support")(lambda: refund())
    with pytest.raises(wakeline.ApprovalRequired) as asked, wakeline.context(run_id="r"):
        attempt()
    assert (
        f'href="/ops/wl/approvals/{asked.value.approval_id}">Review' in client.get("/runs/r").text
    )
    wakeline.approve(asked.value.approval_id, by="dana")
    with wakeline.context(run_id="r"):
        attempt()
    assert lines(client.get("/runs/r").text) == [
        (0, "agent support attempt 1 blocked: approval_required"),
        (1, "wait approval of refund approved by dana"),
        (0, "wait until it was continued"),
        (0, "agent support attempt 2"),
        (1, "tool refund"),
    ]


def test_a_run_that_crashed_keeps_its_steps(client):
    program = """import os, wakeline
wakeline.instrument(store="store.db")
with wakeline.context(run_id="r"), wakeline.agent("outer"), wakeline.agent("inner"):
    wakeline.tool("last")(lambda: None)()
    wakeline.flush()
    os.kill(os.getpid(), 9)"""
    subprocess.run([sys.executable, "-c", program], check=False)
    assert lines(client.get("/runs/r").text) == [
        (0, "agent outer failed: crashed"),
        (1, "agent inner failed: crashed"),
        (2, "tool last"),
    ]


def test_a_cost_that_is_not_known_is_never_shown_as_free(client):
    with wakeline.agent("mixed", budget=wakeline.Budget(cost=5)) as run:
        model()
        model("homemade")
    page = words(client.get(f"/runs/{run.id}").text)
    assert "Cost $0.20+" in page
    assert re.search(r"homemade unpriced 150 tokens \S+ unknown", page)
    assert re.search(r"Budget used Cost about \$\S+ of \$5.00", page)
    assert "$0.20+" in words(client.get("/").text)


def test_calls_outside_any_run_can_be_read(client):
    model()
    assert "The store has calls outside any run" in words(client.get("/").text)
    [address] = re.findall(r'href="/ops/wl(/traces/\w+)"', client.get("/traces").text)
    assert lines(client.get(address).text) == [(0, "model m 150 tokens")]


def test_users_text_stays_text_and_every_link_keeps_the_prefix(client):
    name = MARKUP[:-1]
    for run_id in "a/b?c#d", "other":
        labels = wakeline.context(run_id=run_id, user_id=name, labels={"tenant": name})
        with labels, wakeline.agent(name):
            with wakeline.model(name) as call:
                call.messages(input=MARKUP, output=MARKUP)
            wakeline.tool(name)(lambda text: text)(MARKUP + run_id)
    seen, waiting = set(), ["/ops/wl/", "/ops/wl/compare?a=other&b=a/b"]
    while waiting:
        page = client.get(f"http://testserver{waiting.pop()}")
        assert page.status_code == 200
        assert "<img src=x" not in page.text and "\x1b" not in page.text
        links = {html.unescape(to) for to in re.findall(' (?:href|action)="([^#"]+)"', page.text)}
        assert all(link.startswith("/ops/wl/") for link in links)
        new = {link for link in links - seen if re.search(r"runs/[^/]*(\?step=\w+)?$", link)}
        seen |= new
        waiting += new
    assert sum("a%2Fb%3Fc%23d?step=" in link for link in seen) == 3


@pytest.mark.parametrize(
    ("address", "status", "said"),
    [
        ("/?since=3/4/2026", 400, "Since is ambiguous"),
        ("/?min_cost=1,5", 400, "in dollars, such as 0.25"),
        ("/?label=acme", 400, "NAME=VALUE"),
        ("/?status=Completed&min_cost=$0.10&since=1 Hour", 200, "1 run"),
        ("/?min_cost=0.3", 200, "No run matches"),
        ("/?text=job-1", 200, "This is the id of a run of worker"),
        ("/runs/last?page=999", 200, "model m"),
        ("/runs/job-1?page=two", 400, "whole number"),
        ("/runs/job-1?only=cats", 400, "one of model, tool, failed"),
        ("/runs/nope", 404, "There is no run 'nope'"),
        ("/compare?a=job-1", 200, "Second run's id"),
        ("/compare?a=job-1&b=job-1", 200, "No difference in 1 step"),
    ],
)
def test_what_people_type(client, address, status, said):
    with wakeline.context(run_id="job-1"), wakeline.agent("worker"):
        model()
    page = client.get(address)
    assert (page.status_code, said in words(page.text)) == (status, True)


def test_a_control_that_comes_too_late_says_so_once(client):
    with wakeline.agent("worker") as run:
        pass
    assert "is completed, so it cannot be paused" in client.post(f"/runs/{run.id}/pause").text
    assert "cannot be paused" not in client.get(f"/runs/{run.id}").text


def test_a_workflow_is_committed(client):
    with wakeline.workflow("release", commit="manual") as run:
        pass
    client.post(f"/runs/{run.id}/commit", data={"summary": "checked"})
    assert [each.summary for each in wakeline.inspect(run.id).commits] == ["checked (by dana)"]


def test_a_read_only_server_shows_no_controls_and_refuses_them(client):
    with wakeline.agent("worker") as run:
        reader = visitor(read_only=True)
        assert 'method="post"' in client.get(f"/runs/{run.id}").text
        assert 'method="post"' not in reader.get(f"/runs/{run.id}").text
        refusal = reader.post(f"/runs/{run.id}/abort")
        step("still allowed")
    assert refusal.status_code == 403
    assert "That is not allowed This server is read-only. Use one" in words(refusal.text)


def test_a_store_that_cannot_be_read_gives_a_page_that_says_so(client):
    with wakeline.agent("worker"):
        pass
    wakeline.flush()
    with closing(sqlite3.connect("store.db")) as store:
        store.execute("ALTER TABLE runs RENAME TO gone")
        page = client.get("/")
        store.execute("ALTER TABLE gone RENAME TO runs")
    assert page.status_code == 503
    assert "The store cannot be reached" in page.text
    assert client.get("/").status_code == 200


def test_a_pause_of_a_nested_run_is_lifted_from_the_outer_one(client):
    with (
        suppress(wakeline.RunPaused),
        wakeline.agent("outer") as outer,
        wakeline.agent("in") as inner,
    ):
        client.post(f"/runs/{inner.id}/pause")
        step("never")
    page = words(client.get(f"/runs/{outer.id}").text)
    assert "Resume" in page and "Nothing holds it" not in page
    assert "Nothing holds it" in client.post(f"/runs/{outer.id}/resume").text


def test_a_long_conversation_and_long_arguments_are_laid_out(client):
    history = [{"role": ("user", "assistant")[n % 2], "content": f"turn {n}"} for n in range(9)]
    with wakeline.agent("writer") as run:
        with wakeline.model("m") as call:
            call.messages(input=history, output="the end")
        wakeline.tool("save")(lambda text, copies: None)("Dear Ann,\n" + "thanks. " * 9, 2)
    talk, save = (client.get(f"/runs/{run.id}?number={n}").text for n in (1, 2))
    assert "6 earlier messages user turn 0" in words(talk)
    assert "user turn 8 assistant · reply the end" in words(talk)
    assert "Dear Ann,\nthanks." in save


def test_a_search_that_runs_out_of_time_goes_on_where_it_stopped(client, monkeypatch):
    internals.set_limits(monkeypatch, search_batch=2, search_seconds=0)
    for name in "needle-1", "hay", "needle-2", "hay", "hay":
        with wakeline.agent(name):
            pass
    pages = [client.get("/?text=needle").text]
    while further := re.search('rel="next" href="([^"]+)">Search further', pages[-1]):
        pages.append(client.get(f"http://testserver{html.unescape(further[1])}").text)
    assert "No match so far" in pages[0]
    found = [re.findall(r"data-item>(\S+)", page) for page in pages]
    assert found == [[], ["needle-2"], ["needle-1"]]


def test_a_failed_run_names_the_call_that_raised_and_links_to_it(client):
    with suppress(TimeoutError), wakeline.agent("outer") as run:
        with suppress(TimeoutError), wakeline.tool("forgiven"):
            raise TimeoutError("not this one")
        with wakeline.agent("inner"), wakeline.tool("fetch"):
            raise TimeoutError("no answer <b>")
    page = client.get(f"/runs/{run.id}").text
    banner = re.search('<p class="notice bad">.*?</p>', page, re.S)[0]
    assert words(banner) == "Failed: TimeoutError in tool fetch : no answer <b>"
    [call] = [each for each in wakeline.get_trace(run.id).spans if each.name == "fetch"]
    assert f"?step={call.id}" in banner and ".;" not in page


def test_an_outcome_and_a_commit_carry_the_persons_name(client):
    with wakeline.workflow("deploy", commit="manual") as run:
        pass
    assert "Nothing was changed" in client.post(f"/runs/{run.id}/commit", data={}).text
    client.post(f"/runs/{run.id}/commit", data={"summary": "Shipped"})
    assert [each.summary for each in wakeline.list_commits()] == ["Shipped (by dana)"]
    page = client.post(f"/runs/{run.id}/outcome", data={"outcome": "pass"}).text
    assert "pass (by dana)" in words(page)


def test_a_runs_address_cut_short_leads_to_the_list(client):
    assert "No runs yet" in client.get("/runs").text


def test_an_error_page_sets_a_command_as_code(client):
    assert "<code>wakeline runs</code> lists its runs.</p>" in client.get("/runs/nothing").text


def test_a_run_that_spent_a_budget_says_which(client):
    inner = wakeline.agent("inner", budget=wakeline.Budget(tool_calls=1))
    with suppress(wakeline.BudgetExceeded), wakeline.agent("outer") as run, inner:
        for _ in range(2):
            wakeline.tool("step")(str)()
    page = words(client.get(f"/runs/{run.id}").text)
    assert "Failed: budget exceeded: inner ran out of its tool_calls budget" in page
