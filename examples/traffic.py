"""Demo traffic that gives every dashboard panel something to show.

    OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 python examples/traffic.py

The model is scripted and local, so nothing is spent. The failures are deliberate.
"""

import argparse
import contextlib
import itertools
import sys
import tempfile
import time
from collections.abc import Callable

import openai

import wakeline
from wakeline.cli.demo.agents import HelpDesk
from wakeline.cli.demo.scripted_model import scripted_model

QUESTIONS = [
    "What happened to order A-17?",
    "I was charged twice for order A-1042. Please refund $120.",
    "I want a refund of $900 for order A-2077.",  # denied
    "My card is 4111 1111 1111 1111, where is my order?",  # triggers the guardrail
    "Where is my parcel P-77?",  # loops until its budget stops it
]


@wakeline.tool
def search(query: str, *, down: bool) -> str:
    if down:
        raise TimeoutError
    return "Three articles."


@wakeline.agent("researcher")
def research(client: openai.OpenAI, *, search_is_down: bool) -> None:
    with wakeline.model("claude-haiku-4-5", provider="anthropic") as call:
        time.sleep(0.05)
        call.usage(input=6000, output=400, cache_read=4800)
    search("kettles", down=search_is_down)
    messages = [{"role": "user", "content": "Sum up the articles."}]
    usage = {"include_usage": True}
    for model in ("gpt-4o", "in-house-7b"):  # the second has no list price
        for _ in client.chat.completions.create(
            model=model, messages=messages, stream=True, stream_options=usage
        ):
            pass


@wakeline.agent("poller")
def go_in_circles() -> None:
    for _ in range(20):
        search("is it there yet?", down=False)


@wakeline.agent("translator")
def translate(client: openai.OpenAI) -> None:
    client.responses.create(model="gpt-4o", input="Bonjour")  # the scripted model answers 404


@wakeline.tool(risk="irreversible", approval=wakeline.Approval(expires=600))
def drop_table(name: str) -> None:
    wakeline.record_change("delete", f"db:{name}", risk="irreversible")


@wakeline.workflow("cleanup")
def clean_up() -> None:
    with wakeline.phase("archive"):
        wakeline.record_change("api", "bucket:archive", reversible="yes", risk="reversible")
    with wakeline.phase("drop"):
        drop_table("old_orders")


def review(agent: Callable[..., object], *arguments: object) -> None:
    """Run an agent, and stand in for the person who decides what it asks."""
    try:
        agent(*arguments)
    except wakeline.ApprovalRequired as stop:
        (request,) = wakeline.inspect(stop.run_id).pending_approvals
        decide = wakeline.deny if request.arguments.get("amount", 0) > 500 else wakeline.approve
        decide(request.id, by="demo")
        with wakeline.context(run_id=stop.run_id):
            agent(*arguments)


def play_round(desk: HelpDesk) -> None:
    for question in QUESTIONS:
        with contextlib.suppress(wakeline.BudgetExceeded):
            review(desk.route, question)
    for search_is_down in (False, False, True):
        with contextlib.suppress(TimeoutError):
            research(desk.client, search_is_down=search_is_down)
    review(clean_up)
    go_in_circles()


def play_mishaps(desk: HelpDesk) -> None:
    with contextlib.suppress(wakeline.ApprovalRequired):
        clean_up()  # nobody answers
    unsubscribe = wakeline.on("model.failed", post_to_chat)
    with contextlib.suppress(openai.NotFoundError):
        translate(desk.client)
    unsubscribe()


def post_to_chat(event: object) -> None:
    raise ConnectionError  # so that wakeline has a lost event to report


def main() -> None:
    parser = argparse.ArgumentParser(description="Send demo traffic to an OTLP endpoint.")
    parser.add_argument("--rounds", type=int, help="stop after this many (default: never)")
    parser.add_argument("--service", default="wakeline-demo")
    options = parser.parse_args()

    with (
        tempfile.TemporaryDirectory() as store,
        scripted_model(latency=0.05, busy=range(3, sys.maxsize, 40)) as url,
        openai.OpenAI(base_url=url, api_key="none") as client,
    ):
        wakeline.instrument(options.service, store=store, capture_content=True)
        desk = HelpDesk(client, "gpt-4o-mini")
        for number in itertools.islice(itertools.count(), options.rounds):
            time.sleep(10 if number else 0)
            play_round(desk)
            if number % 100 == 0:
                play_mishaps(desk)
        wakeline.shutdown()


if __name__ == "__main__":
    main()
