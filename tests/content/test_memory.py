import wakeline
from tests.support import internals


def test_a_trace_in_memory_keeps_only_its_newest_content(wakeline_capture, monkeypatch):
    internals.set_limits(monkeypatch, trace_characters=25_000)
    wakeline_capture.instrument(store=False, capture_content=True)
    with wakeline.agent("reader") as run:
        for page in range(5):
            wakeline.tool(f"page {page}")(lambda: "word " * 2_000)()
    assert [each.name for each in run.trace.spans] == ["reader", "page 3", "page 4"]
    assert internals.drops()["spans"] == 3
