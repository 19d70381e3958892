"""`wakeline demo`."""

import os
from contextlib import ExitStack
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import typer

import wakeline
from wakeline.cli.output import BAD_USAGE, fail, print_fields, say, styled
from wakeline.cli.trace_commands import print_trace

if TYPE_CHECKING:
    from wakeline.cli.demo.agents import HelpDesk

SCENES = {
    "A budget stops an agent that loops": "Where is my parcel P-77?",
    "A large refund asks first": "I was charged twice for order A-1042. Please refund $120.",
}


def demo(
    base_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A real OpenAI-compatible endpoint. Uses OPENAI_API_KEY."),
    ] = None,
    model: Annotated[str, typer.Option(metavar="NAME", help="The model to ask.")] = "gpt-4o-mini",
) -> None:
    """Run a shop's agents: print two traces, and store a week of runs to look through.

    Example: wakeline demo
    """
    if find_spec("openai") is None:
        fail("the demo uses the openai client: pip install openai", BAD_USAGE)
    import openai

    from wakeline.cli.demo import history
    from wakeline.cli.demo.agents import HelpDesk, scripted_client

    wakeline.instrument("wakeline-demo", capture_content=True)
    with ExitStack() as stack:
        if base_url is None:
            say("The model is scripted and runs on this machine, so nothing is spent.")
            say(f"Its tokens are priced as {model}'s. --base-url points the demo at a real one.")
            with scripted_client(latency=0.02, busy={2, 13, 30}) as client:
                history.play(HelpDesk(client, model))
            # One refusal in the second scene, so that its trace has a retry.
            client = stack.enter_context(scripted_client(latency=0.08, busy={7}))
        else:
            key = os.environ.get("OPENAI_API_KEY") or "none"
            client = stack.enter_context(openai.OpenAI(base_url=base_url, api_key=key))
        wakeline.instrument(approver=_approve)
        desk = HelpDesk(client, model)
        try:
            for title, question in SCENES.items():
                _play(desk, title, question)
        except openai.APIError as error:
            fail(f"{model} at {client.base_url.copy_with(userinfo=b'')} failed: {error}")

    say()
    if base_url is None:
        say("A scripted week of runs is stored too, dated back and labelled source=demo.")
        say("It has a refund that waits for you, a regression, and edits to roll back.")
        say()
    say("Try next", style="bold")
    print_fields(
        (f"  wakeline {command}", styled(what, "dim"))
        for command, what in {
            "serve": "open them in a browser (needs the extra web)",
            "runs": "list them here",
            "show last --content": "the last trace, with its prompts and results",
            "stats router": "success rate, cost and trust",
            "run --trace your_agent.py": "trace your own script, unchanged",
        }.items()
    )


def _play(desk: "HelpDesk", title: str, question: str) -> None:
    say()
    say(styled(title, "bold"), f': "{question}"')
    say()
    traces: list[wakeline.Trace] = []
    unsubscribe = wakeline.on_finish(traces.append)
    try:
        desk.route(question)
    except wakeline.BudgetExceeded:
        pass  # the trace tells it
    finally:
        unsubscribe()
    for trace in traces:
        print_trace(trace)


def _approve(request: "wakeline.ApprovalRequest") -> "wakeline.Decision":
    """Stands in for the person who would decide."""
    return wakeline.Decision(True, by="demo")
