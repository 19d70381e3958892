import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

import wakeline
from tests.scores.agents import crash, run, swallow, think
from tests.support import commands

NASTY = "<img src=x>[red]`|\x1b]0;t\x07"


@pytest.fixture
def cli(store):
    def cli(*arguments, exits=0, **environment):
        result = commands.cli("--store", str(store), *arguments, **environment)
        assert result.exit_code == exits, result.output
        return result.output

    return cli


@pytest.fixture
def versions():
    for case in range(8):
        run(lambda: think(100_000), case=str(case), version="old")
        run(lambda: think(200_000), case=str(case), version=NASTY)


def test_top_and_stats(cli):
    assert "No runs yet" in cli("top")
    run(lambda: [think(500_000), swallow(OSError)], case="c")
    run(crash, NASTY)
    table = cli("top", "--by", "success-rate")
    assert re.search(r"1 +a +1 +1 +100% \(21 to 100%\) +0\.\d\d +\$0\.50 +\$0\.50", table)
    assert "\x1b" not in table
    assert [each["agent"] for each in json.loads(cli("top", "-n", "1", "--json"))] == ["a"]
    stats = cli("stats", "a")
    assert "$0.50 in all, $0.50 per success" in stats and "fetch 1" in stats
    assert json.loads(cli("stats", "a", "--json"))["pass_k"] == {"1": 1}
    assert "No runs of 'nobody'" in cli("stats", "nobody")
    assert "cannot rank by 'luck'" in cli("top", "--by", "luck", exits=2)
    cli("top", "--limit", "0", exits=2)


def test_stats_of_a_workflow_lists_its_phases(cli):
    wakeline.workflow("w")(wakeline.phase("plan")(think))()
    assert re.search(r"^plan +1 +0 ", cli("stats", "w"), re.MULTILINE)


def test_compare_guards_a_pull_request(cli, versions):
    assert "inconclusive" in cli("compare", "a", "old", NASTY)
    for margin in ("cost=0.2", "cost=0,2,time=900000", "Cost = 20%", "time:900000, cost=.2"):
        said = cli("compare", "a", "old", NASTY, "--margin", margin, exits=1)
        assert re.search(r"cost went from \$0.10 to \$0.20: \+100.0% .* margin of 20%", said)
    found = json.loads(cli("compare", "a", NASTY, "old", "--margin", "cost=0.2", "--json"))
    assert found["verdict"] == "better"
    assert "no finished runs of version 'x'" in cli("compare", "a", "old", "x", exits=2)
    for margin in ("cost", "cost=0,2,5", "cost=-1"):
        assert "write a margin like" in cli(
            "compare", "a", "old", NASTY, "--margin", margin, exits=2
        )


def test_compare_prints_markdown_in_which_names_stay_text(cli, versions):
    lines = cli("compare", "a", "old", NASTY, "--markdown").splitlines()
    assert (
        lines[0] == r"### `a`: `` <img src=x>[red]`|\x1b]0;t\x07 `` against `old`: **inconclusive**"
    )
    assert r"| cost | \$0.10 | \$0.20 | +100.0% | +100.0 to +100.0% | - | - |" in lines


@pytest.fixture
def collector():
    """Its address, and the log records that it has received."""
    records = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == "/v1/logs":
                for resource in ExportLogsServiceRequest.FromString(body).resource_logs:
                    records.extend(resource.scope_logs[0].log_records)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", records
        wakeline.shutdown()
        server.shutdown()


def values(record):
    return {each.key: each.value.ListFields()[0][1] for each in record.attributes}


def test_a_score_is_an_evaluation_event_without_its_note(cli, collector):
    (url, records), run_id = collector, run()
    cli("score", run_id, "tone", "0.25", "--note", "secret", OTEL_EXPORTER_OTLP_ENDPOINT=url)
    [record] = records
    assert record.event_name == "gen_ai.evaluation.result"
    assert values(record) == {
        "gen_ai.evaluation.name": "tone",
        "gen_ai.evaluation.score.value": 0.25,
        "gen_ai.agent.name": "a",
        "wakeline.run.id": run_id,
    }


def test_outcome_corrects_a_run_and_emits_the_evaluation_event(cli, collector):
    (url, records), run_id = collector, run()
    said = cli("outcome", run_id[:6], "FAIL", "--note", "secret", OTEL_EXPORTER_OTLP_ENDPOINT=url)
    assert f"Run {run_id[:8]} of a failed.\n" in said
    assert wakeline.agent_stats("a").success_rate == 0
    [record], [span] = records, wakeline.get_trace(run_id).spans
    assert record.event_name == "gen_ai.evaluation.result"
    assert (record.trace_id.hex(), record.span_id.hex()) == (span.trace_id, span.id)
    assert values(record) == {
        "gen_ai.evaluation.name": "outcome",
        "gen_ai.evaluation.score.value": 0,
        "gen_ai.evaluation.score.label": "fail",
        "gen_ai.agent.name": "a",
        "wakeline.run.id": run_id,
    }
    assert json.loads(cli("outcome", "last", "pass", "--json"))["passed"] is True
    assert wakeline.agent_stats("a").success_rate == 1
    assert "pass or fail" in cli("outcome", "last", "maybe", exits=2)


def test_the_note_joins_the_event_only_with_content_on(store, collector):
    url, records = collector
    wakeline.shutdown()
    wakeline.instrument(store=store, endpoint=url, capture_content=True)
    wakeline.record_outcome(run(), True, note="right answer")
    wakeline.flush()
    assert values(records[-1])["gen_ai.evaluation.explanation"] == "right answer"


def test_report_writes_one_page_in_which_names_stay_text(cli):
    cli("report")
    assert "No runs yet" in Path("wakeline-report.html").read_text(encoding="utf-8")
    tool = wakeline.tool(NASTY)(lambda: None)
    run(lambda: [tool() for _ in range(300)], NASTY + "\ud800", case=NASTY, version=NASTY)
    cli("report", "-o", "out/page.html")
    page = Path("out/page.html").read_text(encoding="utf-8")
    assert "<img" not in page and "\x1b" not in page
    assert "most recently &lt;img src=x&gt;" in page
    assert "Timeline of the first 200 spans" in page
    assert "cannot write out" in cli("report", "-o", "out", exits=2)
