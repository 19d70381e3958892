"""Chromium, on the real `wakeline serve`, beside agents in processes of their own."""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.stack.rig.postgres import Postgres
from tests.web.server import TOKEN, serving

ROOT = Path(__file__).parents[2]
ONLY_LOOPBACK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=20_000)


@pytest.fixture(scope="session")
def browser():
    program = shutil.which("chromium")
    assert program, "Chromium is missing. Run tests/stack/rig/install.sh debian"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=ONLY_LOOPBACK)


@pytest.fixture(scope="session")
def postgres():
    with tempfile.TemporaryDirectory() as folder, Postgres(Path(folder)) as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def site(request, tmp_path_factory):
    """A server on a new store. The tests of one file share it."""
    folder = tmp_path_factory.mktemp("site")
    store = str(folder / "wakeline.db")
    if request.param == "postgres":
        store = request.getfixturevalue("postgres").new_database()
    variables = {"WAKELINE_STORE": store, "WAKELINE_DATA_DIR": str(folder / "data")}
    with serving(**variables) as url:
        yield SimpleNamespace(url=url, store=store, folder=folder, variables=variables)


@pytest.fixture
def visit(browser):
    """`visit(url)` signs a new visitor in. Errors and requests to other hosts fail the test.

    A test that expects an error's status adds it to `page.expected`, such as `"404"`.
    """
    contexts, problems = [], []

    def open_page(url, **options):
        settings = {"base_url": url, "locale": "en-GB", "timezone_id": "Asia/Tokyo"}
        contexts.append(browser.new_context(**settings | options))
        page = contexts[-1].new_page()
        page.expected = ["ERR_ABORTED"]  # a refresh, cut short by leaving the page

        def note(problem):
            if problem and not any(each in problem for each in page.expected):
                problems.append(problem)

        page.on("console", lambda said: note(said.type in ("error", "warning") and said.text))
        page.on("pageerror", lambda error: note(str(error)))
        page.on("requestfailed", lambda sent: note(f"{sent.failure}: {sent.url}"))
        page.on("request", lambda sent: note(not sent.url.startswith(url) and sent.url))
        contexts[-1].request.get(f"{url}/pending?token={TOKEN}")
        return page

    yield open_page
    found = list(problems)
    for context in contexts:
        context.close()
    assert not found


@pytest.fixture
def page(visit, site):
    return visit(site.url)


class Agent(subprocess.Popen):
    """Its `input()` waits for `say`, and `hear` waits for its `print()`."""

    def say(self, line=""):
        print(line, file=self.stdin, flush=True)

    def hear(self):
        return self.stdout.readline().strip()


@pytest.fixture
def agent(site, tmp_path, monkeypatch):
    """`agent(source)` starts a program on the site's store. The test's own calls use it too."""
    for name, value in site.variables.items():
        monkeypatch.setenv(name, value)
    started, numbers = [], itertools.count()

    def start(source, *arguments):
        script = tmp_path / f"agent_{next(numbers)}.py"
        script.write_text(textwrap.dedent(source))
        command = [sys.executable, "-u", script, *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(Agent(command, env={**os.environ, "PYTHONPATH": str(ROOT)}, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
