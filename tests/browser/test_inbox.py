"""Deciding on the calls of an agent that waits in another process."""

import json

from playwright.sync_api import expect

import wakeline
from tests.web.server import TOKEN

MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}

# Each line that it reads is an amount to refund. It prints what became of the call.
SUPPORT = f"""
    import json
    from typing import Literal
    import wakeline

    wakeline.instrument(capture_content=True)
    large = wakeline.Approval(when=lambda args: args["amount"] > 100, wait=60)

    @wakeline.tool("refund{MARKUP}", approval=large)
    def refund(amount: float, letter: str, by: Literal["card", "voucher"], items: list[int]):
        return [amount, letter, by, items]

    while amount := float(input()):
        with wakeline.context(labels={{"tenant": "{MARKUP}"}}), wakeline.agent("support"):
            with wakeline.model("m") as call:
                call.messages(input="I was charged twice. {MARKUP}", output="I will refund it.")
            try:
                print(json.dumps(refund(amount, "\\nDear Pat,\\n{MARKUP}", "card", [1, 2])))
            except wakeline.ApprovalDenied as denial:
                print(denial)
"""
LETTER = f"\nDear Pat,\n{MARKUP}"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_a_request_arrives_and_is_approved_and_the_next_is_corrected_on_a_phone(visit, site, agent):
    page = visit(site.url, **PHONE)
    page.goto("/approvals")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    support = agent(SUPPORT)
    support.say(250)
    page.get_by_role("link", name=f"refund{MARKUP}").click()
    expect(page.locator("h1")).to_have_text(f"support wants to call refund{MARKUP}")
    expect(page.locator("#values dd")).to_have_text(["250.0", LETTER, "card", "[ 1, 2 ]"])
    expect(page.locator("#why")).to_contain_text("Its arguments match the approval rule")
    expect(page.locator("#before")).to_contain_text(f"I was charged twice. {MARKUP}")
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_label("Note").fill("checked the order")
    press(page, "Approve")
    expect(page.locator(".settled")).to_contain_text("checked the order")
    assert json.loads(support.hear()) == [250, LETTER, "card", [1, 2]]

    page.get_by_role("link", name="Inbox").first.click()
    support.say(300)
    page.get_by_role("link", name="300.0").click()
    page.get_by_label("Note").fill("too much")
    press(page, "Correct values")
    expect(page.get_by_label("amount")).to_be_visible()
    expect(page.get_by_label("Note")).to_have_value("too much")
    page.get_by_label("amount").fill("12,50")
    page.get_by_label("amount").press("Enter")  # which decides nothing
    page.get_by_label("by", exact=True).select_option("voucher")
    page.expected.append("400")
    press(page, "Approve as corrected")
    expect(page.get_by_role("alert")).to_contain_text("amount cannot have that value")
    page.get_by_label("amount").fill("12.50")
    press(page, "Approve as corrected")
    expect(page.locator("ins")).to_have_text(["Corrected to: 12.5", "Corrected to: voucher"])
    assert json.loads(support.hear()) == [12.5, LETTER, "voucher", [1, 2]]
    newest = wakeline.list_approvals(status="approved")[0]
    assert newest.decision.arguments == {"amount": 12.5, "by": "voucher"}
    page.go_back()  # to the form that was refused, which is not sent again
    expect(page.locator(".settled")).to_contain_text("Corrected and approved")


def test_by_a_webhooks_link_one_denies_and_the_others_learn_who_was_first(page, visit, site, agent):
    agent(SUPPORT).say(900)
    page.goto("/approvals")
    page.get_by_role("link", name="900.0").click()
    # With no script, this one's page does not follow what the others do.
    late = visit(site.url, java_script_enabled=False)
    late.goto(page.url)
    first = visit(site.url)
    first.context.clear_cookies()
    first.expected.append("401")
    first.goto(page.url)
    first.get_by_label("Token").fill(TOKEN)
    first.get_by_label("Your name").fill("Åsa <b>")
    press(first, "Sign in")
    first.get_by_label("Note").fill("More than the order cost.")
    first.keyboard.press("Tab")
    first.keyboard.press("Enter")
    expect(first.get_by_role("heading", name="Denied by Åsa <b>")).to_be_visible()

    late.expected.append("409")
    press(late, "Approve")
    expect(late.get_by_role("alert")).to_have_text(
        "Åsa <b> was first, so your decision was not recorded."
    )
    expect(page.get_by_role("heading", name="Denied by Åsa <b>")).to_be_visible()
    expect(page.get_by_role("button", name="Approve")).to_be_hidden()
    [denied] = wakeline.list_approvals(status="denied")
    assert (denied.decision.by, denied.decision.note) == ("Åsa <b>", "More than the order cost.")
