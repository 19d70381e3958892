from xml.etree import ElementTree

import pytest

import wakeline

NASTY = "<script>alert('&')</script>\x1b"
SPELLED = r"<script>alert('&')</script>\x1b"


@pytest.fixture(autouse=True)
def store(tmp_path):
    wakeline.instrument(store=tmp_path / "runs.db", capture_content=True)


def drawn(result):
    page = ElementTree.fromstring(result._repr_html_())
    assert page.find(".//script") is None
    return page


def rows(result):
    return [[cell.text for cell in row] for row in drawn(result).iter("tr")]


def test_a_trace_is_a_tree_of_text():
    with wakeline.agent(NASTY) as run:
        wakeline.tool(NASTY)(lambda: NASTY)()
    assert "".join(drawn(run.trace).itertext()).count(SPELLED) == 3


def test_statistics_and_comparisons_are_tables():
    for version in ("old", "new"):
        with wakeline.context(version=version, case=NASTY), wakeline.agent(NASTY) as run:
            pass
        wakeline.record_outcome(run.id, version == "old")
    with wakeline.workflow("flow"), wakeline.phase(NASTY):
        pass
    assert rows(wakeline.agent_stats(NASTY))[1][:2] == [SPELLED, "2"]
    assert rows(wakeline.agent_stats("nobody"))[1][:3] == ["nobody", "0", "unknown"]
    assert rows(wakeline.workflow_stats("flow"))[-1][:3] == [SPELLED, "1", "0"]
    compared = rows(wakeline.compare(NASTY, "old", "new"))
    assert compared[1][:3] == ["success", "100.0%", "0.0%"]
    assert compared[-1][:2] == [SPELLED, "success"]


def test_a_long_cost_table_is_cut_and_its_total_is_whole():
    with wakeline.agent("a"):
        for n in range(130):
            with wakeline.model(f"{NASTY}{n}"):
                pass
    table = rows(wakeline.costs())
    assert table[1][0].startswith(SPELLED)
    assert (len(table), table[-2], table[-1][:2]) == (103, ["and 30 more rows"], ["Total", "130"])
    assert table[-1][-1] == "unknown"
