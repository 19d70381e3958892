"""The inbox, costs, agents and changes, mounted under a prefix in someone else's app."""

import html
import re
import sqlite3
import time
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

import wakeline
from tests.ledger.trees import start_python
from tests.support.commands import cli
from tests.support.internals import part
from tests.web.server import TOKEN, contents, serving
from tests.web.test_run_pages import MARKUP, visitor, words

PRICES = {"m": {"input": 1000, "output": 0}}


@pytest.fixture
def client():
    wakeline.instrument(store="store.db", capture_content=True, prices=PRICES)
    return visitor()


def spend(model="m", tokens=100):
    with wakeline.model(model) as call:
        call.usage(tokens, 0)


def ask(function, *arguments, name="pay"):
    with pytest.raises(wakeline.ApprovalRequired) as stop, wakeline.agent("clerk"):
        wakeline.tool(name, approval=True)(function)(*arguments)
    return f"/approvals/{stop.value.approval_id}"


def edit(name="coder", file="a.txt"):
    Path("project").mkdir()
    Path("project", file).write_text("old\n")
    with wakeline.agent(name, watch="project") as run:
        Path("project", file).write_text("new\n")
    return f"/runs/{run.id}"


def fields(page):
    found = re.findall(r'<input[^>]* name="([^"]*)"[^>]* value="([^"]*)"', page)
    return {name: html.unescape(value) for name, value in found}


def rows(page, section):
    body = re.search(f'id="{section}".*?<tbody>(.*?)</tbody>', page, re.S)[1]
    return [words(row) for row in re.findall("<tr.*?</tr>", body, re.S)]


def test_every_link_stays_under_the_prefix_and_opens_and_names_stay_text(client):
    wakeline.set_limit(MARKUP, per="day", cost=5, each="tenant")
    wakeline.disable(tool=MARKUP, where={"agent": "other"}, reason=MARKUP, by=MARKUP)
    with wakeline.context(labels={"tenant": MARKUP}, user_id=MARKUP, case=MARKUP):
        for version in "<img src=1>", "<img src=2>":
            with suppress(KeyError), wakeline.context(version=version), wakeline.agent("<img a>"):
                spend(MARKUP), spend()
                with wakeline.tool(MARKUP):
                    {"<img src=1>": 1}[version]
        asked = ask(lambda values: None, {MARKUP: MARKUP}, name=MARKUP)
        run = edit(file="<img src=x>")
    starts = [
        *("/approvals", f"{asked}?correct=1", f"{run}/changes", f"{run}/rollback", "/agents"),
        *(
            "/costs",
            "/costs?by=tenant",
            "/costs/limits",
            "/costs/switches",
            "/agents?agent=<img a>",
        ),
        "/agents/compare?agent=<img a>&baseline=<img src=1>&candidate=<img src=2>",
    ]
    links = set()
    for start in starts:
        answer = client.get(start)
        main = answer.text.partition("<main")[2]
        assert answer.status_code == 200 and "&lt;img" in main, start
        assert not re.search("<img|\x1b| style=", main), start
        links |= {*map(html.unescape, re.findall('href="([^"]*)"', main))}
        assert all(each.startswith("/ops/wl/") for each in re.findall(' action="([^"]*)"', main))
    assert len(links) > 25
    for link in links:
        assert client.get(f"http://testserver{link}").status_code == 200, link


def test_a_correction_changes_only_what_the_person_changed(client):
    def pay(account: str, memo: str, cents: int, code: str, urgent: bool): ...

    asked = ask(pay, "007", "a\r\nb\u202e\0", 2**70 + 1, "1", False)
    form = fields(client.get(f"{asked}?correct=1").text)
    assert form["value-1"] == r'"a\r\nb\u202e\u0000"'
    client.post(asked, data=form | {"decision": "approve", "value-3": "2", "value-4": "true"})
    [decided] = wakeline.list_approvals(status="approved")
    assert (decided.decision.by, decided.decision.arguments) == (
        "dana",
        {"code": "2", "urgent": True},
    )


def test_null_clears_a_text_that_is_optional_and_no_other(client):
    def pay(reference: str | None, memo: str): ...

    asked = ask(pay, "ABC", "rent")
    form = fields(client.post(asked, data={"correct": "1"}).text)
    client.post(asked, data=form | {"decision": "approve", "value-0": "null", "value-1": "null"})
    [decided] = wakeline.list_approvals(status="approved")
    assert decided.decision.arguments == {"reference": None, "memo": "null"}


def test_a_form_with_no_choice_or_for_an_expired_request_decides_nothing(client, monkeypatch):
    asked = ask(lambda: None)
    assert client.post(asked, data={"note": "hm"}).status_code == 400
    assert len(wakeline.list_approvals()) == 1
    now = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: now() + 25 * 3600 * 10**9)
    late = client.post(asked, data={"decision": "approve"})
    assert late.status_code == 409 and "Nobody had decided" in late.text
    assert not wakeline.list_approvals(status="approved")


def test_a_long_inbox_says_that_there_is_more(client):
    for number in range(3):
        ask(lambda number: None, number)
    assert "Show more" in client.get("/approvals?limit=2").text
    assert "Show more" not in client.get("/approvals?limit=3").text


def test_days_are_those_of_the_readers_calendar(client, monkeypatch):
    # Berlin's clocks went back on the 25th, which had 25 hours.
    for moment in "2020-10-24T21:59Z", "2020-10-24T22:01Z", "2020-10-25T22:59Z":
        with monkeypatch.context() as clock:
            at = int(datetime.fromisoformat(moment).timestamp()) * 10**9
            clock.setattr(part("settings"), "backdate_ns", time.time_ns() - at)
            with wakeline.agent("night"):
                spend()
    client.cookies["wakeline-zone"] = "Europe/Berlin"
    page = client.get("/costs?since=2020-10-20&until=2020-11-01").text
    assert rows(page, "by-period") == ["2020-10-25 2 200 $0.20", "2020-10-24 1 100 $0.10"]
    link = html.unescape(re.search('id="by-period".*?href="([^"]*)"', page, re.S)[1])
    assert len(rows(client.get(f"http://testserver{link}").text, "runs")) == 2
    assert rows(client.get("/costs?since=2020-01-01").text, "by-period") == ["2020-10 3 300 $0.30"]


def test_an_unknown_cost_is_not_shown_as_zero(client):
    spend("unpriced")
    page = client.get("/costs").text
    assert rows(page, "by-key") == ["unpriced 1 100 unknown -"] and "$0.00" not in page
    spend()
    assert rows(client.get("/costs").text, "by-period")[0].endswith("2 200 $0.10+")


def test_keys_past_the_fifth_are_drawn_as_one(client):
    for number in range(1, 9):
        with wakeline.context(user_id=number):
            spend(tokens=100 * number)
    titles = re.findall("<title>[^,<]*, (.*?)</title>", client.get("/costs?by=user_id").text)
    assert titles == [*(f"{n}: $0.{n}0" for n in (8, 7, 6, 5, 4)), "3 others: $0.60"]


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("/costs?since=soon", "must be a date"),
        ("/costs?since=2020-02-01&until=2020-01-01", "must end after it begins"),
        ("/costs?until=0001-01-03", "out of range"),
        ("/costs?since=1900-01-01", "between 2000 and 2100"),
        ("/costs?by=day", "such as model"),
        ("/costs?by=model,agent", "cannot name a label"),
        ("/costs.csv?timezone=Mars", "Europe/Berlin"),
        ("/approvals?status=lost", "use one of"),
        ("/agents/compare?agent=x&baseline=1&candidate=2", "no runs at all"),
    ],
)
def test_a_wrong_address_names_its_mistake(client, address, cause):
    answer = client.get(address)
    assert answer.status_code == 400 and cause in answer.text


def test_a_policys_limit_shows_its_use_with_the_file_or_without():
    Path("policy.toml").write_text('[limits.whole]\nper = "month"\ncost = 0.25\n')
    wakeline.instrument(store="store.db", prices=PRICES, policy="policy.toml")
    spend(), spend()

    def limits(*flags):
        with serving("--store", "store.db", *flags) as url:
            asked = Request(f"{url}/costs/limits", headers={"authorization": f"Bearer {TOKEN}"})
            with urlopen(asked) as answer:
                return words(answer.read().decode())

    assert "everyone nearly spent $0.20 of $0.25" in limits("--policy", "policy.toml")
    assert "whole for everyone Today $0.20, 200 tokens, 2 model calls" in limits()


def test_an_old_page_cannot_lift_a_later_switch(client):
    page = client.post("/costs/switches", data={"kind": "tool", "name": "refnud"}).text
    assert "check its spelling" in page
    wakeline.enable(tool="refnud")
    wakeline.disable(tool="refnud")
    assert client.post("/costs/switches/lift", data=fields(page)).status_code == 409
    assert len(wakeline.list_disabled()) == 1
    wrong = client.post("/costs/switches", data={"kind": "agent", "name": "a", "where": "acme"})
    assert wrong.status_code == 400 and len(wakeline.list_disabled()) == 1


def test_a_forced_rollback_overwrites_only_the_edit_that_was_there_at_its_preview(client):
    run, file = edit(), Path("project/a.txt")
    file.write_text("mine\n")
    form = fields(client.get(f"{run}/rollback?force=yes").text)
    file.write_text("more\n")
    assert client.post(f"{run}/rollback", data=form).status_code == 409
    assert client.post(f"{run}/rollback", data={"force": "yes"}).status_code == 409
    assert file.read_text() == "more\n"


def test_a_rollback_is_no_agent_and_one_that_was_undone_says_so(client):
    run = edit()
    rollback = wakeline.rollback(run.rpartition("/")[2])
    assert "was undone" not in client.get(f"{run}/changes").text
    wakeline.rollback(rollback.run_id)
    assert "and that was undone" in client.get(f"{run}/changes").text
    assert [each.agent for each in wakeline.top_agents()] == ["coder"]


def test_an_app_on_another_store_leaves_its_hosts_store_and_switches_alone():
    wakeline.instrument(store="theirs.db")
    run = edit()
    wakeline.shutdown()
    wakeline.instrument(store="host.db")
    wakeline.disable(tool="pay")
    assert visitor().get(f"{run}/changes").status_code == 404

    client = visitor(store="theirs.db")
    client.post("/costs/switches", data={"kind": "tool", "name": "other"})
    with pytest.raises(wakeline.ApprovalDenied):
        wakeline.tool("pay")(lambda: None)()
    done = client.post(f"{run}/rollback", data=fields(client.get(f"{run}/rollback").text))
    assert Path("project/a.txt").read_text() == "old\n" and "Rolled back by dana" in done.text
    assert not wakeline.list_runs(agent="wakeline.rollback")


def test_a_read_only_server_offers_no_action(client):
    wakeline.disable(tool="other")
    for address in ask(lambda amount: None, 5), f"{edit()}/rollback", "/costs/switches":
        assert re.search("<button[^>]*>(Approve|Restore|Switch o)", client.get(address).text)
        page = visitor(read_only=True).get(address).text
        assert not re.search("<button[^>]*>(Approve|Deny|Restore|Switch o)", page)


def test_a_store_that_is_down_is_not_shown_as_empty():
    Path("broken.db").write_text("no database" * 1000)
    client = visitor(store="broken.db")
    for address in (
        "approvals",
        "costs",
        "costs/limits",
        "costs/switches",
        "agents",
        "runs/1/changes",
    ):
        answer = client.get(f"/{address}")
        assert answer.status_code == 503 and "cannot be reached" in answer.text, address


def test_a_store_that_was_moved_away_is_not_shown_as_empty():
    Path("here").mkdir()
    wakeline.instrument(store="here/store.db")
    ask(lambda amount: None, 5)
    wakeline.shutdown()
    client = visitor(store="here/store.db")
    Path("here").rename("away")
    answer = client.get("/approvals")
    assert answer.status_code == 503 and "deleted or moved" in answer.text
    assert client.get("/static/app.css").status_code == 200
    Path("away").rename("here")
    assert "clerk" in client.get("/approvals").text


def test_a_read_only_server_does_not_upgrade_the_store_of_an_older_release():
    sample = Path(__file__).parents[1] / "store/samples/version-1.sql"
    with closing(sqlite3.connect("old.db")) as old:
        old.executescript(sample.read_text())
        before = list(old.iterdump())
        assert "older wakeline" in visitor(store="old.db", read_only=True).get("/").text
        wakeline.shutdown()
        refused = cli("serve", "--read-only", "--port", "0", "--store", "old.db")
        assert refused.exit_code == 2 and "older wakeline" in " ".join(refused.stderr.split())
        assert list(old.iterdump()) == before


def test_looking_at_a_crashed_runs_changes_records_nothing_until_a_person_asks(client):
    Path("project").mkdir()
    code = """
        wakeline.instrument(store="store.db")
        with wakeline.agent("coder", watch="project") as run:
            Path("project/new.txt").write_text("half done")
            wakeline.flush()
            os._exit(1)
    """
    start_python(code).communicate()
    run = f"/runs/{wakeline.list_runs()[0].id}"
    before = contents()
    for address in f"{run}/changes", f"{run}/rollback":
        for reader in client, visitor(read_only=True):
            page = reader.get(address).text
            assert "may be missing" in page and "new.txt" not in page and "No changes" not in page
    assert contents() == before
    page = client.post(f"{run}/changes").text
    assert "new.txt" in page and "may be missing" not in page


@pytest.mark.parametrize(
    ("name", "where", "doubted"),
    [
        ("Pay", "Agent = Clerk, User-ID=7, tenant=acme", None),
        ("pa", "", "tool 'pa'"),
        ("pay", "tenant=Acme", "tenant 'Acme'"),
        ("pay", "tennant=acme", "label 'tennant'"),
        ("pay", "agent=clerc", "agent 'clerc'"),
        ("pay", "user_id=8", "user_id '8'"),
    ],
)
def test_a_switch_either_holds_or_says_what_looks_mistyped(client, name, where, doubted):
    def is_refused():
        with wakeline.context(user_id=7, labels={"tenant": "acme"}), wakeline.agent("clerk"):
            with suppress(wakeline.ApprovalDenied), wakeline.tool("pay"):
                return False
            return True

    assert not is_refused()
    form = {"kind": "tool", "name": name, "where": where}
    said = re.search(
        "No stored run has the (.*?), so", words(client.post("/costs/switches", data=form).text)
    )
    assert (said and said[1], is_refused()) == (doubted, not doubted)


def test_a_number_that_cannot_be_read_is_answered_with_how_to_write_one(client):
    def pay(amount: float): ...

    answer = client.post(ask(pay, 5.0), data={"decision": "approve", "value-0": "120,50"})
    assert "write a number, as 1250.5, not '120,50'" in words(answer.text)
    assert len(wakeline.list_approvals()) == 1
