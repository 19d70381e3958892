"""Finding runs, reading one and steering it. The first test needs the store to be empty."""

import re
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

import wakeline

# Each line that it reads is a step. Once paused, it goes on when it is told to.
WORKER = """
    import sys, time
    import wakeline

    wakeline.instrument(capture_content=True, prices={"m": {"input": 1000, "output": 2000}})

    @wakeline.tool
    def look_up(order):
        return {"order": order, "state": "<b>shipped</b>"}

    @wakeline.agent(budget=wakeline.Budget(cost=2))
    def worker():
        while order := input():
            while order == "until stopped":
                time.sleep(0.2)
                look_up(order)
            with wakeline.agent("helper"):
                with wakeline.model("m") as call:
                    call.messages(input=f"Where is {order}?", output="On its way.")
                    call.usage(100, 50)
                look_up(order)
            wakeline.flush()

    while True:
        try:
            with wakeline.context(run_id=sys.argv[1]):
                worker()
        except wakeline.RunStopped as stop:
            wakeline.flush()
            print(type(stop).__name__)
            input()
"""


@pytest.fixture
def recording(agent):
    wakeline.instrument(capture_content=True, prices={"m": {"input": 1000, "output": 2000}})


def run(name, *orders, **labels):
    with wakeline.context(**labels), wakeline.agent(name) as handle:
        for order in orders:
            with wakeline.model("m") as call:
                call.usage(100, 50)
            wakeline.tool("look_up")(lambda order: f"{order} has shipped")(order)
    return handle.id


def rows(page):
    return page.locator("#runs tbody th")


def test_a_run_appears_is_followed_and_is_paused_resumed_and_aborted(page, agent):
    page.goto("/")
    expect(page.get_by_text("wakeline.instrument()")).to_be_visible()
    page.get_by_label("Search").fill("half typed")
    worker = agent(WORKER, "orders/17")
    expect(rows(page)).to_have_text(["worker orders/17"])
    expect(page.get_by_label("Search")).to_have_value("half typed")

    page.get_by_role("link", name="worker orders/17").click()
    page.get_by_role("button", name="Record outcome").click()
    page.get_by_label("Note").fill("wrong parcel")
    worker.say("A-17")
    expect(page.locator(".line .name")).to_have_text(["worker", "helper", "m", "look_up"])
    expect(page.get_by_role("region", name="Budget used")).to_contain_text("$0.20 of $2.00")
    expect(page.get_by_label("Note")).to_be_focused()
    page.get_by_label("Fail").check()
    page.get_by_role("button", name="Record", exact=True).click()
    expect(page.get_by_role("region", name="Results")).to_contain_text("fail wrong parcel")

    panel = page.get_by_role("complementary", name="Chosen step")
    page.get_by_role("link", name=re.compile("^model m")).click()
    expect(panel.get_by_role("article")).to_contain_text(["Where is A-17?", "On its way."])
    expect(panel.locator(".figures dd")).to_contain_text(["100", "50", "$0.20"])
    page.keyboard.press("j")
    expect(panel.get_by_role("region", name="arguments")).to_contain_text('{"order": "A-17"}')
    page.reload()
    expect(panel.get_by_role("region", name="result")).to_contain_text("<b>shipped</b>")
    page.keyboard.press("Escape")
    expect(panel).to_be_hidden()

    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_text("Asked to pause")).to_be_visible()
    assert stop_of(worker) == "RunPaused"
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_text("The pause is lifted.")).to_be_visible()
    worker.say()
    expect(page.locator(".line.depth-0")).to_contain_text(
        ["attempt 1", "until it was continued", "attempt 2"]
    )

    page.get_by_role("button", name="Abort", exact=True).click()
    page.get_by_label("Reason").fill("it loops")
    page.get_by_role("button", name="Abort the run").click()
    expect(page.get_by_text("Asked to abort")).to_be_visible()
    assert stop_of(worker) == "RunAborted"
    expect(page.get_by_text(re.compile(r"^Aborted: it loops \(by \w"))).to_be_visible()
    assert wakeline.inspect("orders/17").outcome.note.startswith("wrong parcel (by ")


def stop_of(worker):
    """A signal takes a moment to reach the process."""
    worker.say("until stopped")
    return worker.hear()


def test_search_filters_order_and_pages_are_kept_in_the_address(page, recording):
    ids = [run("sorter", *"x" * (n == 7), labels={"team": "post"}, user_id=n) for n in range(52)]
    found = run("finder", "needle-9", "B-2", labels={"team": "post"})
    wakeline.flush()

    page.goto("/")
    page.keyboard.press("/")
    page.keyboard.type("NEEDLE-9\n")
    expect(rows(page)).to_have_text([f"finder {found[:8]}"])
    assert page.url.endswith("/?text=NEEDLE-9")

    page.get_by_role("link", name="Remove the filter Search").click()
    page.get_by_text("More filters").click()
    page.get_by_label("Label").fill("team=post")
    page.get_by_label("Order").select_option("Costliest")
    expect(page).to_have_url(re.compile(r"/\?order=cost&label=team%3Dpost$"))
    expect(rows(page)).to_have_count(50)
    first = rows(page).all_inner_texts()
    assert first[:2] == [f"finder {found[:8]}", f"sorter {ids[7][:8]}"]
    page.get_by_role("link", name="Next page").click()
    expect(rows(page)).to_have_count(3)
    assert len({*first, *rows(page).all_inner_texts()}) == 53

    # The reader is in Tokyo: times are shown so, and typed so.
    started = wakeline.get_trace(found).started_at.astimezone(ZoneInfo("Asia/Tokyo"))
    page.goto(f"/?agent=finder&since={started:%Y-%m-%d %H:%M}")
    expect(page.locator("#runs time")).to_have_attribute("title", re.compile(f"{started:%H:%M:%S}"))


def test_two_runs_side_by_side(page, recording):
    run("twin", "A-1", "B-2")
    run("twin", "A-1", "C-3")
    wakeline.flush()
    page.goto("/?agent=twin")
    for box in page.get_by_role("checkbox", name="Compare twin").all():
        box.check()
    page.get_by_role("button", name="Compare two runs").click()
    expect(page.get_by_text("tool look_up: different arguments and result")).to_be_visible()
    expect(page.locator("mark")).to_have_text(["C-3", "C-3", "B-2", "B-2"])
    page.locator(".differs a").last.click()
    expect(page.get_by_role("region", name="result")).to_contain_text("B-2 has shipped")

    page.set_viewport_size({"width": 360, "height": 700})
    for _ in range(3):
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.go_back()


def test_a_long_run_is_followed_onto_its_next_page_and_stays_there(page, recording):
    with wakeline.agent("marathon") as handle:
        wakeline.flush()
        page.goto(f"/runs/{handle.id}")
        page.set_viewport_size({"width": 1280, "height": 400})
        page.evaluate("scrollTo(0, 10000)")
        for numbers in range(60), range(60, 125):
            for number in numbers:
                wakeline.tool(f"step-{number}")(lambda: None)()
            wakeline.flush()
            expect(page.get_by_text(f"step-{number}", exact=True)).to_be_in_viewport()
    wakeline.flush()
    expect(page.locator(".page-head .badge")).to_have_text("completed")
    expect(page.get_by_text("121–126 of 126")).to_be_visible()  # noqa: RUF001
    page.locator("summary.line").press("Enter")
    expect(page.get_by_text("step-124", exact=True)).to_be_hidden()
