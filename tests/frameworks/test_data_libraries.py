"""Tables and images as the arguments of a gated tool, and records as a table."""

import io

import pandas
import pytest
from PIL import Image

import wakeline
from tests.content.approving import assert_approved_alone
from wakeline.content.digests import digest


def opened(number):
    file = io.BytesIO()
    Image.new("L", (2, 2), number).save(file, "PNG")
    return Image.open(file)


VALUES = {
    "frame": lambda number: pandas.DataFrame({"amount": [number, 5], "name": ["a", "b"]}),
    "dates": lambda number: pandas.date_range(f"2026-01-0{number}", periods=2, tz="UTC"),
    "categories": lambda number: pandas.Series([number], dtype="category"),
    "image": lambda number: Image.new("L", (2, 2), number),
    "opened image": opened,
}


@pytest.mark.parametrize("kind", VALUES)
def test_an_approval_is_for_that_value_and_no_other(kind):
    wakeline.instrument()
    assert_approved_alone(VALUES[kind])


def test_using_a_frame_leaves_its_digest_alone():
    used, fresh = VALUES["frame"](1).set_index("name"), VALUES["frame"](1).set_index("name")
    assert used.loc["a", "amount"] == 1
    assert digest(used, b"key", exact=True) == digest(fresh, b"key", exact=True)


def test_the_person_sees_a_frames_rows():
    asked = []
    wakeline.instrument(approver=lambda request: asked.append(request.arguments) or True)
    wakeline.tool("send", approval=True)(lambda rows: None)(VALUES["frame"](1))
    rows = {"index": [0, 1], "columns": ["amount", "name"], "data": [[1, "a"], [5, "b"]]}
    assert asked == [{"rows": rows}]


def test_records_load_into_a_frame_with_flat_typed_columns():
    wakeline.instrument()
    for tenant in ("a", "a", "b"):
        with (
            wakeline.context(labels={"tenant": tenant}),
            wakeline.agent("x") as run,
            wakeline.model("gpt-4o-mini", provider="openai") as call,
        ):
            call.usage(input=1_000_000, output=0)
    runs = pandas.DataFrame(each.to_row() for each in wakeline.list_runs())
    assert runs.groupby("labels.tenant").cost.sum().to_dict() == pytest.approx(
        {"a": 0.3, "b": 0.15}
    )
    assert (runs["usage.input"].sum(), str(runs.started_at.dt.tz)) == (3_000_000, "UTC")
    assert type(runs.status[0]) is str
    costs = pandas.DataFrame(row.to_row() for row in wakeline.costs(by="tenant"))
    assert costs[["key.tenant", "calls"]].to_numpy().tolist() == [["a", 2], ["b", 1]]
    spans = pandas.DataFrame(span.to_row() for span in run.trace.spans)
    assert list(spans.kind) == ["agent", "model"]
