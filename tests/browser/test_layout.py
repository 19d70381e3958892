import pytest
from playwright.sync_api import expect

from tests.web.server import serving

ASKS = """
    import wakeline

    @wakeline.tool(approval=True)
    def refund(amount): ...

    wakeline.instrument()
    wakeline.agent("support")(lambda: refund(5))()
"""


@pytest.mark.parametrize("site", ["sqlite"], indirect=True)
def test_a_wrong_address_has_the_navigation_with_a_live_count(page, agent):
    page.expected.append("404")
    assert page.goto("/nowhere").status == 404
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()
    expect(page.get_by_role("link", name="Inbox", exact=True)).to_be_visible()
    agent(ASKS)
    expect(page.get_by_role("link", name="Inbox 1 waiting")).to_be_visible()


def test_a_page_rests_while_hidden_and_says_when_the_server_is_away(visit):
    with serving(WAKELINE_STORE="store.db") as url:
        page = visit(url)
        page.expected += ["ERR_CONNECTION", "ERR_EMPTY_RESPONSE"]
        page.clock.install()
        page.goto("/")
        page.evaluate("""() => {
            Object.defineProperty(document, "hidden", {value: true, configurable: true});
            const real = fetch;
            window.asked = 0;
            window.fetch = (...given) => (window.asked++, real(...given));
        }""")
        page.clock.run_for(20_000)
        assert page.evaluate("asked") == 0
    page.evaluate("delete document.hidden")
    expect(page.get_by_role("status")).to_contain_text("The server is not answering.")
