"""What holds for every route. The routes are read from the app, so a new one is covered too."""

import re
from contextlib import suppress
from html import unescape
from itertools import product
from pathlib import Path
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

import httpx2
import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

import wakeline
from tests.support.commands import cli
from tests.support.internals import query
from tests.web.server import INGEST_TOKEN, TOKEN, contents, serving
from wakeline.web.routes import ROUTES
from wakeline.web.sign_in import TokenSignIn

SPANS = "/v1/traces"
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
WRITES = {method for route in ROUTES for method in route.methods} - {"GET", "HEAD"}
PAGES = [route for route in ROUTES if "GET" in route.methods]
ACTIONS = [route for route in ROUTES if route.methods - {"GET", "HEAD"}]
OUTSIDE_RUNS = "SELECT trace_id FROM spans WHERE run_id IS NULL"
HOSTILE = '"><script>alert(1)</script>'


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def client_of(app, url="http://localhost:4319"):
    return TestClient(app, url, headers={"accept": "text/html"}, follow_redirects=False)


def served(**options):
    """A browser that has not signed in, and the app as `wakeline serve` makes it."""
    given = {"authorize": TokenSignIn(TOKEN, "owner"), "ingest_token": INGEST_TOKEN}
    return client_of(wakeline.web.app(hosts=["localhost"], **given | options))


def signed_in(**options):
    client = served(**options)
    assert client.get("/", params={"token": TOKEN}).status_code == 303
    return client


@pytest.fixture
def known():
    """Fills the store, and gives values for the parameters of a route's path."""
    wakeline.instrument(capture_content=True)
    wakeline.set_limit("daily", per="day", cost=5, each="tenant")
    wakeline.disable(tool="wire", reason=HOSTILE)
    Path("site").mkdir()
    for version in "v1", "v2":
        labelled = wakeline.context(case=HOSTILE, version=version, labels={"tenant": HOSTILE})
        with labelled, wakeline.agent("editor", watch="site") as edit:
            with wakeline.model("gpt-4o") as call:
                call.usage(100, 10)
                call.messages(HOSTILE, HOSTILE)
            wakeline.tool(HOSTILE)(Path("site", version).write_text)(HOSTILE)
        wakeline.record_outcome(edit.id, version == "v1", note=HOSTILE)
    with suppress(wakeline.ApprovalRequired), wakeline.agent(HOSTILE) as run:
        wakeline.tool("refund", approval=True)(lambda why: None)(HOSTILE)
    wakeline.tool("outside_any_run")(str)(HOSTILE)
    wakeline.shutdown()
    [request], [(trace_id,)] = wakeline.list_approvals(), query(OUTSIDE_RUNS)
    return request.id, run.id, edit.id, trace_id, "editor", "app.css"


def paths(routes, values=("x",)):
    return [
        route.path_format.format_map(dict(zip(route.param_convertors, chosen, strict=True)))
        for route in routes
        for chosen in product(values, repeat=len(route.param_convertors))
    ]


def statuses(client, methods, addresses, **options):
    requests = product(methods, addresses)
    with client:  # one event loop for all
        return {client.request(method, path, **options).status_code for method, path in requests}


def test_every_route_refuses_a_request_without_its_own_token(known):
    before, everywhere = contents(), [*paths(ROUTES, known[:1]), "/nowhere", f"{SPANS}/"]
    [cookie] = signed_in().cookies.jar
    forged = f"{cookie.name}=admin.{cookie.value.partition('.')[2]}"
    assert statuses(served(), METHODS, everywhere) == {401}
    for wrong in bearer(INGEST_TOKEN), bearer(""), bearer(TOKEN[:-1]), {"cookie": forged}:
        assert statuses(served(), ("GET", "POST"), everywhere, headers=wrong) == {401}
    guess = {"token": INGEST_TOKEN}
    assert statuses(served(), ("GET", "POST"), everywhere, params=guess, data=guess) == {401}
    assert statuses(served(), ["POST"], everywhere, params={"token": TOKEN}) == {401}
    assert contents() == before


def test_only_the_ingest_token_opens_the_route_for_spans():
    for wrong in {}, bearer(TOKEN):
        answers = statuses(signed_in(), METHODS, [SPANS, f"{SPANS}?token={TOKEN}"], headers=wrong)
        assert answers == {401}
    assert statuses(served(ingest_token=None), ["POST"], [SPANS], headers=bearer("")) == {401}
    assert statuses(served(), ["POST"], [SPANS], json={}, headers=bearer(INGEST_TOKEN)) == {200}
    assert statuses(served(), ["GET"], [SPANS], headers=bearer(INGEST_TOKEN)) == {405}


@pytest.mark.parametrize(
    "source",
    [
        {"origin": "https://example.com"},
        {"origin": "http://localhost:3000"},
        {"origin": "http://localhost:4319.example.com"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site", "origin": "http://localhost:3000"},
    ],
    ids=str,
)
def test_every_write_refuses_another_origin(source):
    writes, headers = [*paths(ROUTES), SPANS], source | bearer(INGEST_TOKEN)
    assert statuses(signed_in(), WRITES, writes, headers=headers) == {403}


@pytest.mark.parametrize(
    "source",
    [
        {"origin": "http://localhost:4319"},
        {"origin": "http://ops.example.com", "x-forwarded-host": "ops.example.com"},
        {"origin": "https://ops.example.com", "sec-fetch-site": "same-origin"},
    ],
    ids=["direct", "proxy", "proxy that hides the host"],
)
def test_a_write_from_the_apps_own_page_passes(source):
    assert signed_in().post("/nowhere", headers=source).status_code == 404


def test_read_only_refuses_every_write(known):
    before, client = contents(), signed_in(read_only=True)
    writes = [*paths(ROUTES, known[:3]), SPANS]
    assert statuses(client, WRITES, writes, headers=bearer(INGEST_TOKEN)) == {403}
    assert client.get("/static/app.css").status_code == 200
    assert contents() == before


def links_in(page):
    """With each form that a GET sends, filled in with a different choice in each list."""
    yield from map(unescape, re.findall(r'<[^<>]* (?:href|src|action|formaction)="([^"]*)"', page))
    for tag, form in re.findall(r"(<form[^>]*>)(.*?)</form>", page, re.S):
        if 'method="post"' not in tag and (action := re.search(r'action="([^"]*)"', tag)):
            fields = re.findall(r'<input[^>]* name="([^"]*)" value="([^"]*)"', form)
            lists = re.findall(r'<select[^>]* name="([^"]*)"(.*?)</select>', form, re.S)
            for place, (name, options) in enumerate(lists):
                values = re.findall(r'value="([^"]*)"', options) or [""]
                fields.append((name, values[place % len(values)]))
            yield f"{action[1]}?{urlencode([(name, unescape(value)) for name, value in fields])}"


def crawl(client, prefix, known):
    """Open each route, and each kind of address that a page names. Gives the answers by address."""
    waiting, kinds, answers = [prefix + path for path in paths(PAGES, known)], set(), {}
    while waiting:
        answer = answers[address] = client.get(address := waiting.pop())
        for link in (
            links_in(answer.text) if "html" in answer.headers.get("content-type", "") else ()
        ):
            assert link.startswith((f"{prefix}/", "#", "?")), f"{address} leads to {link}"
            parts = urlsplit(link)
            kind = (
                parts.path,
                frozenset(dict(parse_qsl(parts.query))),
                HOSTILE in unquote_plus(link),
            )
            if parts.path and kind not in kinds and len(kind[1]) < 4:
                kinds.add(kind)
                waiting.append(link)
    return answers


def test_no_get_changes_anything_and_every_page_keeps_to_its_policy(known):
    host = Starlette()
    host.mount("/ops/agents", wakeline.web.app(authorize=lambda request: "reviewer"))
    client, before = client_of(host), contents()
    answers = crawl(client, "/ops/agents", known)
    only_written = [route for route in ACTIONS if route.path not in {each.path for each in PAGES}]
    addresses = [f"/ops/agents{path}" for path in paths(only_written, known[:3])]
    assert statuses(client, ["GET"], addresses) <= {404, 405}
    assert contents() == before
    assert sorted(path.name for path in Path("site").iterdir()) == ["v1", "v2"]
    for address, answer in answers.items():
        policy = answer.headers["content-security-policy"]
        assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
        assert not re.search(r"unsafe|\*|https?:", policy)
        assert answer.headers["x-content-type-options"] == "nosniff"
        assert answer.status_code < 500, address
        if "html" in answer.headers.get("content-type", ""):
            assert "<script>alert" not in answer.text, address
            assert not re.search(r"<style|<[^<>]* (style|on[a-z]+)=\"", answer.text), address
    shown = [urlsplit(each).path for each in answers if answers[each].status_code == 200]
    for route in PAGES:  # or `known` lacks what it needs
        assert any(route.path_regex.match(path.removeprefix("/ops/agents")) for path in shown), (
            route
        )


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost", 200),
        ("LOCALHOST:8080", 200),
        ("[::1]:4319", 200),
        ("ops.example.com", 200),
        ("example.com", 400),
        ("localhost.example.com", 400),
        ("example.com@localhost", 400),
        ("localhost/.example.com", 400),
        ("[", 400),
        ("", 400),
    ],
)
def test_only_known_host_names_are_answered(host, status):
    hosts = ["localhost", "::1", "https://Ops.Example.com:8443/"]
    client = client_of(wakeline.web.app(authorize=lambda request: "reviewer", hosts=hosts))
    assert client.get("/static/app.css", headers={"host": host}).status_code == status


def test_every_route_refuses_a_body_over_its_limit():
    client, chunks = signed_in(), [b"note=", *[b"x" * 2**16] * 16]
    assert statuses(client, ("GET", "POST"), paths(ROUTES), content=b"".join(chunks)) == {413}
    assert client.post("/", content=iter(chunks)).status_code == 413  # with no length stated


def test_the_token_moves_from_the_address_into_a_cookie():
    client = served()
    answer = client.get("/runs/1", params={"token": TOKEN, "step": "3"})
    assert (answer.status_code, answer.headers["location"]) == (303, "/runs/1?step=3")
    cookie = answer.headers["set-cookie"]
    assert TOKEN not in cookie
    assert {"HttpOnly", "SameSite=lax"} <= set(cookie.split("; "))
    assert client.get("/static/app.css").status_code == 200
    away = client.get(f"http://localhost:4319//example.com?token={TOKEN}")
    assert away.headers["location"] == "/example.com"
    assert "Secure" in client.get(f"https://localhost/?token={TOKEN}").headers["set-cookie"]


def test_a_person_who_comes_by_a_link_is_asked_for_the_token():
    client = served(read_only=True)
    assert '<form method="post">' in client.get("/runs/1").text
    assert '<form method="post" action="/">' in client.post("/runs/1/abort").text
    again = client.post("/runs/1", data={"token": "guess", "name": 'Al "B"'}).text
    assert "That token is wrong" in again and 'value="Al &#34;B&#34;"' in again
    answer = client.post("/runs/1", data={"token": f" {TOKEN}\n", "name": "reviewer"})
    assert answer.headers["location"] == "/runs/1"
    assert client.get("/static/app.css").status_code == 200


@pytest.mark.parametrize("verdict", [None, False, True, "", " ", 7])
def test_only_a_name_from_authorize_lets_anyone_in(verdict):
    assert statuses(served(authorize=lambda request: verdict), ("GET", "POST"), paths(ROUTES)) == {
        403
    }


def test_the_command_wires_its_flags_and_two_tokens():
    with (
        serving("--read-only", "--allow-host", "ops.example.com") as url,
        httpx2.Client(base_url=url, trust_env=False) as client,
    ):
        assert urlsplit(url).hostname == "127.0.0.1"
        assert client.get("/static/app.css").status_code == 401
        client.headers.update(bearer(TOKEN))
        for host, status in ("ops.example.com", 200), ("example.com", 400), ("10.0.0.1", 400):
            assert client.get("/static/app.css", headers={"host": host}).status_code == status
        assert "read-only" in client.post("/").text
        assert client.post(SPANS, json={}, headers=bearer(INGEST_TOKEN)).status_code == 403
    same = cli("serve", "--port", "0", WAKELINE_TOKEN=TOKEN, WAKELINE_INGEST_TOKEN=TOKEN)
    assert (same.exit_code, "must differ" in same.stderr) == (2, True)
