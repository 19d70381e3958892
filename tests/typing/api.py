"""The public API as a user's type checker sees it. `make lint` checks it; nothing runs it."""

from collections.abc import Iterator
from typing import assert_type

import wakeline
from wakeline.schema.events import TextData


@wakeline.tool
def bare(city: str) -> int:
    return len(city)


@wakeline.tool("named", approval=True, risk="critical")
async def called(city: str, *, days: int = 1) -> list[str]:
    return [city] * days


@wakeline.agent(budget=wakeline.Budget(cost=1))
def generator() -> Iterator[int]:
    yield 1


class Desk:
    @wakeline.guardrail
    def polite(self, text: str) -> bool:
        return "please" in text


async def use() -> None:
    assert_type(bare("Oslo"), int)
    assert_type(await called("Oslo", days=2), list[str])
    assert_type(generator(), Iterator[int])
    assert_type(Desk().polite("please"), bool)
    bare(5)  # type: ignore[arg-type]
    wakeline.no_such_name()  # type: ignore[attr-defined]

    async with wakeline.agent("a") as run:
        assert_type(run, wakeline.Run)
        with wakeline.model("m", provider="p") as call:
            call.usage(input=1, output=2)
    assert_type(wakeline.inspect(run.id).run.cost, float | None)
    assert_type(await wakeline.stream(called, "Oslo"), list[str])

    def show(event: wakeline.Event[TextData]) -> None:
        assert_type(event.data["text"], str)

    wakeline.on("text.delta", show)
    wakeline.on("tool.failed", show)  # type: ignore[arg-type]
