"""Small agents that several of these tests run."""

import wakeline

SECRET = "s3cret-marker"
QUESTION = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": SECRET}]}


def think(input=10, output=5, name="gpt-4o-mini"):
    with wakeline.model(name, provider="openai") as call:
        call.usage(input=input, output=output)


@wakeline.tool
def lookup(key):
    return f"found {key}"


@wakeline.tool
def broken(key):
    try:
        {}[key]
    except KeyError as error:
        raise ValueError(f"no {key}") from error


@wakeline.agent("support")
def support(question=SECRET):
    think()
    return lookup(question)


@wakeline.workflow("desk")
def desk():
    with wakeline.phase("triage"):
        think()
        with wakeline.guardrail("polite") as check:
            check.trigger("rude")
    try:
        broken(SECRET)
    except ValueError:
        with wakeline.handoff("support", reason="billing"):
            return support()


SUPPORT_KINDS = [
    "run.started",
    "model.completed",
    "tool.started",
    "tool.completed",
    "run.completed",
]


def kinds(events):
    return [event.kind for event in events]


def text(events):
    return "".join(event.data["text"] for event in events if event.kind == "text.delta")
