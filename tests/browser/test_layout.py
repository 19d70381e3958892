from playwright.sync_api import expect

ASKS = """
    import wakeline

    @wakeline.tool(approval=True)
    def refund(amount): ...

    wakeline.instrument()
    wakeline.agent("support")(lambda: refund(5))()
"""


def test_a_wrong_address_has_the_navigation_with_a_live_count(page, agent):
    page.expected.append("404")
    assert page.goto("/nowhere").status == 404
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()
    expect(page.get_by_role("link", name="Inbox", exact=True)).to_be_visible()
    agent(ASKS)
    expect(page.get_by_role("link", name="Inbox 1 waiting")).to_be_visible()
