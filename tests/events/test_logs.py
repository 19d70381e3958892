import json
import logging
import os
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import grpc
import pytest
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2_grpc
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)

import wakeline
from tests.events.agents import QUESTION, SECRET, broken, desk, lookup, support
from tests.support import internals
from wakeline import Log
from wakeline.setup.logs.log_option import parse

LOGGED = ["run.started", "model.completed", "tool.completed", "run.completed"]


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def messages(entries):
    return [entry["message"] for entry in entries]


def fail():
    with suppress(ValueError), wakeline.agent("failing") as run:
        broken(SECRET)
    return run


def test_as_a_library_it_says_nothing_whatever_the_hosts_level(wakeline_capture, caplog, capsys):
    caplog.set_level(logging.DEBUG)
    desk()
    fail()
    assert [record for record in caplog.records if record.name.startswith("wakeline")] == []
    assert capsys.readouterr() == ("", "")


def test_the_hosts_logging_is_left_alone(wakeline_capture, caplog):
    def state():
        loggers = logging.getLogger(), logging.getLogger("wakeline")
        return [(each.level, list(each.handlers), each.propagate) for each in loggers]

    before = state()
    wakeline.instrument(log="dev,debug", diagnostics="all")
    support()
    assert state()[0] == before[0]
    wakeline.shutdown()
    assert state() == before


def test_dev_is_coloured_and_obeys_nothing_in_a_name(wakeline_capture, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    wakeline_capture.instrument(log="dev")
    with wakeline.agent("[bold]a\x1b]0;x\x07\nb"):
        support()
    fail()
    wakeline.flush()
    out, err = capsys.readouterr()
    assert out == ""
    assert "\x1b[36mrun.started" in err
    assert r"[bold]a\x1b]0;x\x07\nb" in err
    assert "caused by KeyError in tests.events.agents.broken" in err
    assert "tool.started" not in err
    assert SECRET not in err


def test_an_entry_says_where_in_which_run_and_why(wakeline_capture):
    entries = []
    wakeline_capture.instrument(log=Log(level="warning", drain=entries.append))
    run = fail()
    wakeline.flush()
    assert [(each["level"], each["message"]) for each in entries] == [
        ("warning", "tool.failed"),
        ("error", "run.failed"),
    ]
    for entry in entries:
        assert (entry["run_id"], entry["agent"]) == (run.id, "failing")
        assert entry["trace_id"] == run.trace.trace_ids[0]
        files = Path(wakeline.__file__).parent.rglob(f"{entry['module']}.py")
        assert any(f"def {entry['function']}(" in file.read_text("utf-8") for file in files)
        assert [(cause["type"], cause["function"]) for cause in entry["error"]] == [
            ("ValueError", "broken"),
            ("KeyError", "broken"),
        ]
    assert entries[0]["function"] != entries[1]["function"], "not the function that logs both"
    assert SECRET not in json.dumps(entries)


def test_a_warning_in_a_run_reaches_the_drain_and_the_host(wakeline_capture, caplog):
    entries = []
    wakeline_capture.instrument(log=Log(level="warning", drain=entries.append))
    wakeline.on("tool.started", lambda event: 1 / 0)
    support()
    with wakeline.agent("a") as run:
        logging.getLogger("wakeline").warning("something is %s", "odd")
    wakeline.flush()
    assert "raised ZeroDivisionError" in entries[0]["message"]
    assert (entries[1]["message"], entries[1]["run_id"]) == ("something is odd", run.id)
    assert "something is odd" in caplog.text


def test_prod_writes_a_private_file_that_git_ignores(wakeline_capture, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WAKELINE_LOG", "prod")
    wakeline_capture.instrument()
    support()
    wakeline.shutdown()
    [file] = (tmp_path / ".wakeline/logs").iterdir()
    assert messages(read(file)) == LOGGED
    assert (tmp_path / ".wakeline/.gitignore").read_text() == "*\n"
    assert os.name == "nt" or file.stat().st_mode & 0o077 == 0


def test_the_file_rolls_over_at_midnight(wakeline_capture, tmp_path, monkeypatch):
    wakeline_capture.instrument(log=Log(path=tmp_path / "agent.jsonl"))
    midnight = datetime(2031, 5, 18, tzinfo=UTC).timestamp()
    for moment, tool in ((midnight - 0.001, "late"), (midnight, "early")):
        with monkeypatch.context() as clock:
            clock.setattr(time, "time", lambda now=moment: now)
            clock.setattr(time, "time_ns", lambda now=moment: int(now * 1000) * 10**6)
            wakeline.tool(tool)(lambda: None)()
    wakeline.flush()
    for day, tool in (("17", "late"), ("18", "early")):
        [entry] = read(tmp_path / f"agent.2031-05-{day}.jsonl")
        assert entry["data"]["tool"] == tool


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_logs_to_the_same_file_and_repeats_nothing(wakeline_capture, tmp_path):
    wakeline_capture.instrument(store=False, log=Log(path=tmp_path))
    support()
    if (child := os.fork()) == 0:
        try:
            support()
            wakeline.flush()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    wakeline.flush()
    entries = [entry for file in tmp_path.glob("*.jsonl") for entry in read(file)]
    assert sorted(messages(entries)) == sorted(LOGGED * 2)


def test_the_sqlite_table_can_be_queried(wakeline_capture, tmp_path):
    wakeline_capture.instrument(log=f"prod, sqlite, path={tmp_path / 'logs.db'}")
    support()
    run = fail()
    wakeline.flush()
    query = """SELECT json_extract(data, '$.tool'), json_extract(error, '$[1].type')
        FROM logs WHERE run_id = ? AND level = 'warning'"""
    with closing(sqlite3.connect(tmp_path / "logs.db")) as database:
        assert database.execute(query, [run.id]).fetchall() == [("broken", "KeyError")]


def test_prod_on_the_console_is_json(wakeline_capture, capsys):
    wakeline_capture.instrument(log="prod,console")
    support()
    wakeline.flush()
    assert messages(map(json.loads, capsys.readouterr().err.splitlines())) == LOGGED


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/v1/logs":
            for of_resource in ExportLogsServiceRequest.FromString(body).resource_logs:
                self.server.resource = plain(of_resource.resource.attributes)
                self.server.records += [r for s in of_resource.scope_logs for r in s.log_records]
        self.send_response(self.server.status if self.path == "/v1/logs" else 200)
        self.end_headers()

    def log_message(self, *args):
        pass


def plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


@pytest.fixture
def collector():
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.records, server.status = [], 200
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        wakeline.shutdown()
        server.shutdown()


def test_the_otlp_drain_sends_the_logs_signal(wakeline_capture, collector):
    wakeline_capture.instrument("shop", endpoint=collector.url, log="otlp")
    run = fail()
    assert wakeline.flush()
    assert [(each.body.string_value, each.severity_number) for each in collector.records] == [
        ("run.started", 9),
        ("tool.failed", 13),
        ("run.failed", 17),
    ]
    record, [tool_span, _] = collector.records[1], wakeline_capture.spans
    assert int.from_bytes(record.trace_id) == tool_span.context.trace_id
    assert int.from_bytes(record.span_id) == tool_span.context.span_id
    attributes = plain(record.attributes)
    assert (attributes["wakeline.run.id"], attributes["exception.type"]) == (run.id, "ValueError")
    assert collector.resource["service.name"] == "shop"


def test_a_script_that_ends_at_once_still_delivers_over_grpc():
    received = []

    class Service(logs_service_pb2_grpc.LogsServiceServicer):
        def Export(self, request, context):
            received.extend(request.resource_logs[0].scope_logs[0].log_records)
            return ExportLogsServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    logs_service_pb2_grpc.add_LogsServiceServicer_to_server(Service(), server)
    environment = os.environ | {
        "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    }
    script = "import wakeline as w; w.instrument(log='otlp', store=False); w.tool('t')(int)()"
    server.start()
    try:
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    finally:
        server.stop(0)
    assert [record.body.string_value for record in received] == ["tool.completed"]


def test_logs_that_a_collector_refuses_are_counted(wakeline_capture, collector, caplog):
    collector.status = 404
    wakeline_capture.instrument(endpoint=collector.url, log="otlp")
    support()
    wakeline.flush()
    assert internals.drops()["log entries"] == len(LOGGED)
    assert f"could not deliver to {collector.url}/v1/logs" in caplog.text


@pytest.mark.parametrize(
    ("setting", "in_event", "on_span"),
    [("EVENT_ONLY", True, False), ("SPAN_AND_EVENT", True, True), ("SPAN_ONLY", False, True)],
)
def test_content_goes_to_the_conventions_event_when_asked(
    wakeline_capture, collector, client, monkeypatch, setting, in_event, on_span
):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", setting)
    wakeline_capture.instrument(endpoint=collector.url)
    client.chat.completions.create(**QUESTION)
    assert wakeline.flush()
    [span] = wakeline_capture.spans
    assert (SECRET in span.to_json(), len(collector.records)) == (on_span, in_event)
    for record in collector.records:
        attributes = plain(record.attributes)
        assert record.event_name == "gen_ai.client.inference.operation.details"
        assert int.from_bytes(record.span_id) == span.context.span_id
        assert attributes["gen_ai.request.model"] == "gpt-4o-mini"
        [message] = attributes["gen_ai.input.messages"].values  # structured, not a JSON string
        assert SECRET in str(plain(message.kvlist_value.values)["parts"])
        assert "scripted model" in str(attributes["gen_ai.output.messages"])


def test_a_drain_that_raises_loses_only_that_entry(wakeline_capture, caplog):
    entries = []

    def drain(entry):
        if entry["message"] == "model.completed":
            raise SystemExit(SECRET)
        entries.append(entry)

    wakeline_capture.instrument(log=drain)
    assert support("x") == "found x"
    assert wakeline.flush()
    assert messages(entries) == ["run.started", "tool.completed", "run.completed"]
    assert internals.drops()["log entries"] == 1
    assert "the function drain raised SystemExit" in caplog.text
    assert SECRET not in caplog.text


@pytest.mark.parametrize("drain", ["file", "sqlite"])
def test_a_drain_recovers_when_its_folder_does(wakeline_capture, tmp_path, caplog, drain):
    folder = tmp_path / "logs"
    wakeline_capture.instrument(log=Log(drain=drain, path=folder / "log"))
    folder.rename(tmp_path / "moved")
    folder.write_text("now a file")
    lookup("x")
    wakeline.flush()
    assert f"the {drain} drain raised" in caplog.text
    folder.unlink()
    lookup("x")
    wakeline.flush()
    [file] = folder.iterdir()
    assert (file.read_bytes().count(b"tool.completed"), internals.drops()["log entries"]) == (1, 1)


def test_a_drain_that_hangs_stalls_nothing(wakeline_capture, monkeypatch, caplog):
    internals.set_limits(monkeypatch, waiting_log_entries=20)
    entered, release = threading.Event(), threading.Event()
    wakeline_capture.instrument(log=lambda entry: (entered.set(), release.wait()))
    try:
        lookup("first")
        assert entered.wait(10)
        for number in range(50):
            lookup(number)
        assert not wakeline.flush(timeout=0.05)
        assert internals.drops()["log entries"] >= 30
        assert caplog.text.count("the function drain does not keep up") == 1
    finally:
        release.set()


def test_a_drain_may_call_traced_code(wakeline_capture):
    entries = []
    wakeline_capture.instrument(log=lambda entry: (entries.append(entry), lookup("x")))
    support()
    assert wakeline.flush()
    assert messages(entries) == LOGGED


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" DEV ", Log("dev")),
        (True, Log("dev")),
        (False, Log("quiet")),
        ("debug", Log("dev", "debug")),
        ("Prod WARN", Log("prod", logging.WARNING, "file")),
        ("sqlite", Log(drain="sqlite")),
        ("level=error, path=My Logs/a.jsonl", Log(level="error", path="My Logs/a.jsonl")),
        ({"mode": "prod", "drain": "OTLP"}, Log(drain="otlp")),
    ],
)
def test_the_option_is_read_as_people_type_it(typed, meant):
    assert parse(typed) == meant


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("verbose", r"mode \(quiet, dev, prod\), level \(debug, .*drain \(console, file"),
        ({"level": "loud"}, "not a log level: use one of debug, info, warning, error"),
        ({"drain": "kafka"}, "not a log drain: use one of console, file, sqlite, otlp, or a"),
        ({"mode": "test"}, "not a log mode: use one of quiet, dev, prod"),
        ({"colour": True}, "not a log option: use mode, level, drain, path"),
        ("dev,sqlite", "use the mode prod"),
        ("dev,prod", "mode twice"),
        ("otlp", "nowhere to send"),
        (f"path={__file__}/logs/a.jsonl", "cannot be written"),
        (f"sqlite,path={__file__}/logs.db", "cannot be written"),
        (3, "takes a mode"),
    ],
)
def test_a_wrong_option_raises_and_changes_nothing(wakeline_capture, log, message):
    entries = []
    wakeline_capture.instrument(log=entries.append)
    with pytest.raises(ValueError, match=message):
        wakeline.instrument(log=log)
    support()
    wakeline.flush()
    assert messages(entries) == LOGGED
