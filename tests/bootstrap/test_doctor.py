"""`wakeline doctor`."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import wakeline
from tests.support.commands import cli
from tests.support.receiver import GrpcReceiver, HttpReceiver
from wakeline.integrations import registry
from wakeline.integrations.registry import Integration


def doctor(*arguments):
    """Its exit code, its JSON and its text."""
    data = cli("doctor", "--json", *arguments)
    wakeline.shutdown()
    text = cli("doctor", *arguments)
    wakeline.shutdown()
    found = json.loads(data.stdout)
    assert data.exit_code == text.exit_code == (0 if found["healthy"] else 1)
    return data.exit_code, found, text.output


def states(found):
    return {each["name"]: each["state"] for each in found["integrations"]}


def test_with_nothing_set_up_it_makes_no_file_and_no_connection(monkeypatch):
    attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda *address: attempts.append(address))
    code, found, text = doctor()
    assert (code, attempts, list(Path().iterdir())) == (0, [], [])
    assert (found["store"]["state"], found["endpoint"]["state"]) == ("new", "none")
    assert (found["outbox"], found["dropped"]) == ([], [])
    assert str(Path(".wakeline/wakeline.db").resolve()) in text


def test_it_says_what_is_not_patched_and_why(monkeypatch):
    Path("crashes.py").write_text("print('noise'); 1 / 0")
    monkeypatch.syspath_prepend(Path.cwd())
    ours = registry.resolve(["openai"])[0]
    known = (
        ours,
        Integration("old", "pytest", "pytest", "999", "nowhere"),
        Integration("missing", "missing", "no-such-library", "1", "nowhere"),
        Integration("crashes", "crashes", None, None, "nowhere"),
    )
    monkeypatch.setattr(registry, "_known", lambda: known)

    code, found, text = doctor()
    assert code == 0
    assert list(states(found).values())[1:] == ["unsupported", "absent", "ready"]
    assert "is too old: pip install 'pytest>=999'" in text

    code, found, text = doctor("--import")
    assert (code, states(found)["openai"], states(found)["crashes"]) == (1, "patched", "failed")
    assert "ZeroDivisionError" in text

    monkeypatch.setenv("WAKELINE_INTEGRATIONS", "openai")
    assert states(doctor()[1])["crashes"] == "off"


@pytest.mark.parametrize("variable", ["INTEGRATIONS", "CAPTURE_CONTENT", "ENDPOINT", "STORE"])
def test_a_wrong_setting_is_named_and_the_rest_is_still_checked(variable, monkeypatch):
    monkeypatch.setenv(f"WAKELINE_{variable}", "ftp://nonsense")
    code, found, text = doctor()
    assert code == 1
    assert text.count("broken") == 1
    assert "openai" in states(found)


def test_each_state_of_the_store():
    wakeline.instrument()
    with wakeline.agent("a"):
        pass
    wakeline.shutdown()
    code, found, _ = doctor()
    assert (code, found["store"]["state"]) == (0, "works")
    assert found["store"]["size"] > 0

    code, found, text = doctor("--store", "off")
    assert (code, found["store"]["state"], found["dropped"]) == (0, "off", None)
    assert "unknown without a store" in text

    Path("notes.txt").write_text("not a database, " * 100)
    for target in ("notes.txt", "notes.txt/below.db"):
        code, found, text = doctor("--store", target)
        assert (code, found["store"]["state"]) == (1, "broken")
        assert "notes.txt" in text
    assert Path("notes.txt").read_text() == "not a database, " * 100


def test_an_endpoint_that_answers_gets_no_spans(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=SECRET")
    with HttpReceiver() as collector:
        monkeypatch.setenv("WAKELINE_ENDPOINT", collector.url)
        code, found, text = doctor()
    assert (code, found["endpoint"]["state"], collector.spans()) == (0, "answers", [])
    assert collector.attempts[0][1]["x-key"] == "SECRET"
    assert "SECRET" not in text


def test_a_grpc_endpoint_answers():
    with GrpcReceiver() as collector:
        endpoint = doctor("--endpoint", collector.url)[1]["endpoint"]
    assert (endpoint["state"], endpoint["protocol"]) == ("answers", "grpc")


@pytest.mark.parametrize(
    ("answer", "cause"), [(None, "refused"), (401, "HEADERS"), (404, "path"), (503, "503")]
)
def test_an_endpoint_that_does_not_answer_is_explained_without_its_password(answer, cause):
    with HttpReceiver(listening=answer is not None) as collector:
        collector.answer = answer
        code, found, text = doctor("--endpoint", collector.url.replace("//", "//me:SECRET@"))
    assert (code, found["endpoint"]["state"]) == (1, "broken")
    assert cause in found["endpoint"]["problem"]
    assert "SECRET" not in text + json.dumps(found)


def test_it_reports_what_earlier_processes_left_and_lost():
    script = "import sys, wakeline as w; w.instrument(endpoint=sys.argv[1]); w.agent('a')(int)()"
    with HttpReceiver() as down, HttpReceiver() as rejecting:
        down.answer, rejecting.answer = 503, 400
        for collector in (down, rejecting):
            command = [sys.executable, "-c", script, collector.url]
            subprocess.run(command, check=True, capture_output=True)
    code, found, text = doctor()
    assert code == 0
    assert found["outbox"] == [{"endpoint": f"{down.url}/v1/traces", "spans": 1}]
    (lost,) = [loss for loss in found["dropped"] if loss["what"] == "spans"]
    assert lost["number"] == 1
    assert "400" in lost["cause"]
    assert "wakeline export" in text
