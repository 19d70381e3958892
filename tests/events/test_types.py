import typing
from pathlib import Path

import wakeline
from wakeline.schema.events import KINDS


def test_each_kind_has_an_overload_of_on_with_its_data():
    class Subscriber:
        def __class_getitem__(cls, data):
            return data

    typed, names = {}, {"Subscriber": Subscriber, "Event": wakeline.Event}
    for overload in typing.get_overloads(wakeline.on):
        hints = typing.get_type_hints(overload, localns=names)
        typed |= dict.fromkeys(typing.get_args(hints["kind"]), hints["fn"])
    assert typed == {kind: data for kind, data in KINDS.items() if data.__annotations__}


def test_each_kind_and_field_is_in_the_docs():
    rows = (Path(__file__).parents[2] / "docs/events.md").read_text(encoding="utf-8").splitlines()
    for kind, data in KINDS.items():
        row = next(
            row for row in rows if row.startswith("| `") and f"`{kind}`" in row.split("|")[1]
        )
        assert [name for name in data.__annotations__ if f"`{name}`" not in row] == [], kind
