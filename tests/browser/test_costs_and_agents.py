"""From a figure to its runs, a limit that fills, a kill switch, and two versions compared."""

import csv
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

import wakeline

TENANT = "=1+1<img src=x>"

# Each line that it reads is a tenant's name. A run costs $0.30, of which `large` has $0.20.
SHOP = """
    import wakeline

    prices = {"small": {"input": 1000, "output": 0}, "large": {"input": 2000, "output": 0}}
    wakeline.instrument(prices=prices)
    look_up = wakeline.tool("look_up")(lambda: "found")

    while tenant := input():
        with wakeline.context(labels={"tenant": tenant}), wakeline.agent("shop"):
            try:
                said = look_up()
                for name in prices:
                    with wakeline.model(name) as call:
                        call.usage(100, 0)
            except wakeline.ApprovalDenied as denial:
                said = denial
        wakeline.flush()
        print(said)
"""


def serve(shop, tenant):
    shop.say(tenant)
    return shop.hear()


def test_spend_leads_to_its_runs_a_limit_fills_and_a_switch_stops_a_tool(page, agent):
    shop = agent(SHOP)
    wakeline.set_limit("monthly", per="month", cost=0.6, each="tenant")
    page.goto("/costs/limits")
    expect(page.get_by_text("Nothing has been used this month")).to_be_visible()
    assert [serve(shop, each) for each in ("acme", TENANT, "acme")] == ["found"] * 3
    expect(page.locator(".gauges > div")).to_have_text(
        ["acme spent $0.60 of $0.60", f"{TENANT} $0.30 of $0.60"]
    )
    wakeline.remove_limit("monthly")

    page.get_by_role("link", name="Spend").click()
    rows = page.locator("#by-key tbody tr")
    expect(rows).to_have_text(["large 3 300 $0.60 66.7%", "small 3 300 $0.30 33.3%"])
    page.get_by_label("By", exact=True).select_option("tenant")
    expect(rows).to_have_text(["acme 4 400 $0.60 66.7%", f"{TENANT} 2 200 $0.30 33.3%"])
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    cells = list(csv.reader(download.value.path().read_text("utf-8-sig").splitlines()))
    day = wakeline.list_runs(agent="shop")[0].started_at.astimezone(ZoneInfo("Asia/Tokyo"))
    assert [row[:3] for row in cells] == [
        ["day", "tenant", "cost"],
        [f"{day:%Y-%m-%d}", "acme", "0.6"],
        [f"{day:%Y-%m-%d}", f"'{TENANT}", "0.3"],
    ]
    dear, cheap = (each.bounding_box() for each in page.locator("#chart rect").all())
    assert abs(dear["height"] - 2 * cheap["height"]) < 1
    assert abs(cheap["y"] + cheap["height"] - dear["y"]) < 1
    page.locator("#chart rect").last.click()
    expect(page.locator("#runs tbody tr")).to_have_count(1)
    expect(page.locator("#runs tbody tr")).to_contain_text(TENANT)
    page.go_back()
    rows.first.get_by_role("link").click()
    expect(page.locator("#runs tbody tr")).to_have_count(2)

    page.goto("/costs/switches")
    page.get_by_label("Name").fill("look_up")
    page.get_by_label("Only for").fill("tenant = acme")
    page.get_by_label("Reason").fill("It leaks orders")
    page.get_by_role("button", name="Switch off").click()
    expect(page.locator("#in-force")).to_contain_text("tool look_up for tenant=acme")
    while (said := serve(shop, "acme")) == "found":  # for a second at most
        page.wait_for_timeout(200)
    assert said == "the tool look_up is disabled: It leaks orders"
    assert serve(shop, "globex") == "found"
    page.get_by_role("button", name="Switch on").click()
    page.get_by_role("dialog").get_by_role("button", name="Switch on").click()
    expect(page.get_by_text("Nothing is switched off")).to_be_visible()
    while serve(shop, "acme") != "found":
        page.wait_for_timeout(200)
    [switch] = wakeline.list_disabled(history=True)
    assert switch.by == switch.enabled_by == page.locator(".who").inner_text()


# The second version takes another tool in all cases but the first, and fails.
EVALUATION = """
    import contextlib
    import wakeline

    wakeline.instrument()
    for version in "v1", "v2":
        for number in range(12):
            with contextlib.suppress(KeyError), wakeline.context(version=version, case=number):
                with wakeline.agent("solver/<b>"):
                    with wakeline.tool("guess" if version == "v2" and number else "work_out"):
                        if version == "v2" and number:
                            raise KeyError
"""


def test_the_leaderboard_leads_to_a_regressed_case_side_by_side(page, agent):
    assert agent(EVALUATION).wait() == 0
    page.goto("/agents")
    row = page.locator("#leaderboard tr", has_text="solver/<b>")
    expect(row).to_contain_text("24 54% (35 to 72%)")
    expect(page.locator("#failures tbody tr").first).to_contain_text("KeyError in tool guess 11")
    row.get_by_role("link", name="solver/<b>").click()
    assert len(page.locator("#trust .score").get_attribute("points").split()) == 24
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("h1")).to_have_text("v2 against v1")
    expect(page.locator("#verdict")).to_contain_text("Success went from 100.0% to 8.3%")
    expect(page.locator("#regressed tbody tr")).to_have_count(11)
    page.get_by_role("link", name="Side by side: 7").click()
    [old], [new] = (wakeline.list_runs(case=7, version=version) for version in ("v1", "v2"))
    expect(page).to_have_url(f"/compare?a={old.id}&b={new.id}")
    expect(page.get_by_role("link", name="work_out")).to_be_visible()
    expect(page.get_by_role("link", name="guess")).to_be_visible()
