"""Follow each guide word for word, from an installed wheel, and check that it reaches its goal."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import scripted_model
from tests.support.receiver import HttpReceiver

GUIDES = Path(__file__).parents[2] / "docs" / "guides"


def blocks(guide):
    page = (GUIDES / f"{guide}.md").read_text(encoding="utf-8")
    return re.findall(r"^```(\w+)\n(.*?)^```$", page, re.M | re.S)


def wording(text):
    """Without what differs between runs: figures, ids, and the spaces that align them."""
    return " ".join(re.sub(r"\b[0-9a-f]{8,}\b|\d[\d.,]*(ms|s)?", "N", text).split())


class Reader:
    """Saves each file, types each command into one shell, and expects each output that is shown."""

    def __init__(self, folder, model_url):
        ours = ("WAKELINE_", "OTEL_", "OPENAI_", "PYTHONPATH")
        self.folder = folder
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.env |= {
            "OPENAI_BASE_URL": model_url,
            "OPENAI_API_KEY": "none",
            "NO_PROXY": f"127.0.0.1,{os.environ.get('NO_PROXY', '')}",
            "WAKELINE_DATA_DIR": f"{folder}-data",
        }
        self.settings = []  # the commands that change the shell itself
        self.screen = ""

    def type(self, command):
        done = subprocess.run(
            ["bash", "-ec", "\n".join([*self.settings, command])],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        printed = done.stdout + done.stderr
        assert done.returncode == command.endswith("# exits 1"), f"{command}\n{printed}"
        assert "wakeline hit" not in printed, printed
        if command.startswith(("export ", ". ")):
            self.settings.append(command)
        self.screen += printed
        return done.stdout

    def follow(self, steps, fill_in=lambda command: command):
        for language, text in steps:
            if language == "sh":
                commands = [fill_in(command) for command in text.splitlines()]
                self.screen = ""
                for command in commands:
                    self.type(command)
            elif language == "text":
                for line in text.splitlines():
                    assert wording(line) in wording(self.screen), self.screen
            elif language != "yaml":  # tests/evaluation runs the workflow
                (self.folder / re.match(r"# (\S+)\n", text)[1]).write_text(text, encoding="utf-8")

    def ask(self, command):
        return json.loads(self.type(f"wakeline {command} --json"))


@pytest.fixture(scope="module")
def model_url():
    with scripted_model() as url:
        yield url


@pytest.fixture(scope="module")
def installed(wheel, model_url, tmp_path_factory):
    """The folder in which the first guide's first block has made its environment."""
    reader = Reader(tmp_path_factory.mktemp("installed"), model_url)
    reader.follow(blocks("first-trace")[:1], lambda c: c.replace("/path/to/wakeline", str(wheel)))
    assert str(reader.folder) in reader.type("python -c 'import wakeline; print(wakeline)'")
    return reader.folder


@pytest.fixture
def reader(installed, model_url, tmp_path):
    reader = Reader(tmp_path, model_url)
    reader.type(f". {installed}/.venv/bin/activate")
    return reader


def test_every_guide_is_followed():
    for guide in GUIDES.glob("*.md"):
        assert f"test_{guide.stem.replace('-', '_')}" in globals()


def test_first_trace(reader):
    reader.follow(blocks("first-trace")[1:])
    assert "Tell me that my order was shipped on Monday." in reader.screen
    runs = reader.ask("runs")
    assert [(run["tool_calls"], run["model_calls"]) for run in runs] == [(1, 1), (1, 1)]
    assert all(run["status"] == "completed" and run["cost"] > 0 for run in runs)


def test_cap_spending(reader):
    reader.follow(blocks("cap-spending"))
    by_limit, by_budget = reader.ask("runs")
    for run, reason, cap in (
        (by_budget, "budget_exceeded", 2e-4),
        (by_limit, "limit_exceeded", 1e-4),
    ):
        assert run["reason"] == reason
        assert cap <= run["cost"] < cap + run["cost"] / run["model_calls"]
    assert "acme" in reader.screen
    assert reader.ask("limits") == []


def test_ask_a_person(reader):
    def fill_in(command):
        if "APPROVAL" not in command:
            return command
        [waiting] = reader.ask("runs")
        assert (waiting["status"], waiting["tool_calls"]) == ("blocked", 0)
        return command.replace("APPROVAL", re.search(r"^([0-9a-f]{8,}) ", reader.screen, re.M)[1])

    reader.follow(blocks("ask-a-person"), fill_in)
    assert "Refunded $120.00" in reader.screen
    [run] = reader.ask("runs")
    assert (run["status"], run["model_calls"], run["tool_calls"]) == ("completed", 1, 1)


def test_undo(reader):
    reader.follow(blocks("undo"))
    assert "+TIMEOUT = 30" in reader.screen
    files = {path.name: path.read_text() for path in (reader.folder / "project").iterdir()}
    assert files == {"app.py": "TIMEOUT = 5\n", "notes.txt": "Keep me.\n"}


def test_gate_a_pull_request(reader):
    reader.follow(blocks("gate-a-pull-request"))
    comparison = json.loads(
        reader.type("wakeline compare solver baseline candidate --json # exits 1")
    )
    assert (comparison["verdict"], len(comparison["regressions"])) == ("worse", 10)


def test_run_in_production(reader):
    with HttpReceiver() as collector:
        reader.follow(
            blocks("run-in-production"), lambda c: c.replace("http://localhost:4318", collector.url)
        )
    assert {"invoke_agent support", "chat gpt-4o-mini"} <= set(collector.names())
    assert (reader.folder / "state" / "wakeline.db").exists()
    [run] = reader.ask("runs --status completed")
    assert (run["labels"], run["budget"]["cost"]) == ({"tenant": "acme"}, 0.5)
    [limit] = reader.ask("limits")
    assert [(used["key"], used["cost"]) for used in limit["usage"]] == [
        ("acme", pytest.approx(run["cost"]))
    ]
    assert reader.ask("disabled") == []
