import copy
import functools
import importlib
import os
import pickle
import re
import sqlite3
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import wrapt
from openai._base_client import SyncAPIClient

import wakeline
from tests.support.providers import GPT, HELLO, Server, chat_reply
from wakeline.integrations import registry
from wakeline.integrations.registry import Integration

ROOT = Path(__file__).parents[2]
PATCH = """
def patch(patches):
    patches.wrap("acme", "gone", print)
    patches.wrap("acme", "ask", lambda wrapped, _, args, kwargs: f"traced {wrapped()}")
"""


@pytest.fixture
def acme(tmp_path, monkeypatch):
    """An installed library, version 1.9, and a package whose entry point patches it."""
    (tmp_path / "acme.py").write_text("def ask(): return 'answer'")
    (tmp_path / "acme_patch.py").write_text(PATCH)
    (info := tmp_path / "acme-1.9.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1.9\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_hooked", set())
    registry._known.cache_clear()
    yield info
    registry._known.cache_clear()
    for name in ("acme", "acme_patch"):
        sys.modules.pop(name, None)


def listed(monkeypatch, lowest="1.0", module="acme_patch", distribution="acme"):
    row = Integration("acme", "acme", distribution, lowest, module)
    monkeypatch.setattr(registry, "INTEGRATIONS", (row,))


def state():
    return next(status for status in registry.status() if status.name == "acme")


def test_an_entry_point_is_loaded_when_its_library_is_imported(acme, caplog):
    (acme / "entry_points.txt").write_text("[wakeline.integrations]\nacme = acme_patch:patch\n")
    assert state().state == "off"
    wakeline.instrument(store=False)
    assert state().state == "ready" and "acme_patch" not in sys.modules

    library = importlib.import_module("acme")
    assert library.ask() == "traced answer"
    assert state() == ("acme", "patched", None, "except acme.gone, not found")
    assert copy.deepcopy(library.ask) is pickle.loads(pickle.dumps(library.ask)) is library.ask
    assert len(caplog.records) == 1 and "acme.gone" in caplog.text

    wakeline.shutdown()
    assert type(library.ask) is type(state)


def test_an_import_after_shutdown_is_not_patched(acme, monkeypatch):
    listed(monkeypatch)
    wakeline.instrument(store=False)
    wakeline.shutdown()
    assert importlib.import_module("acme").ask() == "answer"


@pytest.mark.parametrize(
    ("row", "expected", "message"),
    [
        ({"lowest": "1.10"}, "unsupported", "acme 1.9 is too old: pip install 'acme>=1.10'"),
        ({"distribution": "acme-pro"}, "absent", "acme-pro is not installed"),
    ],
)
def test_a_misfit_is_quiet_unless_named(row, expected, message, acme, monkeypatch, caplog):
    listed(monkeypatch, **row)
    wakeline.instrument(store=False)
    assert importlib.import_module("acme").ask() == "answer"
    assert state().state == expected and not caplog.records
    with pytest.raises(wakeline.ConfigurationError, match=message):
        wakeline.instrument(integrations=["acme"])


@pytest.mark.contained_errors
def test_an_integration_that_breaks_does_not_break_the_import(acme, monkeypatch):
    listed(monkeypatch, module="acme_patch:missing")
    wakeline.instrument(store=False)
    assert importlib.import_module("acme").ask() == "answer"
    assert state().state == "failed"
    with pytest.raises(wakeline.ConfigurationError, match="could not be patched"):
        wakeline.instrument(integrations=["acme"])


def test_names_as_people_type_them():
    assert [row.name for row in registry.resolve("OpenAI, google_genai")] == ["openai", "gemini"]
    with pytest.raises(wakeline.ConfigurationError, match="'opnai' is not one of openai, "):
        wakeline.instrument(integrations=["opnai"])


@pytest.mark.parametrize("kind", ["wrapt", "closure"])
def test_another_librarys_wrapper_survives(kind, traced, monkeypatch):
    wakeline.shutdown()
    monkeypatch.setattr(SyncAPIClient, "request", SyncAPIClient.request)
    traced.instrument(store=False)
    ours, seen = vars(SyncAPIClient)["request"], []

    def theirs(wrapped, _, args, kwargs):
        seen.append(1)
        return wrapped(*args, **kwargs)

    @functools.wraps(ours)
    def closure(self, *args, **kwargs):
        return theirs(ours.__get__(self), self, args, kwargs)

    SyncAPIClient.request = wrapt.FunctionWrapper(ours, theirs) if kind == "wrapt" else closure
    create = Server(chat_reply()).openai().chat.completions.create
    for switch, spans in (wakeline.shutdown, 0), (traced.instrument, 1), (wakeline.shutdown, 1):
        switch()
        create(model=GPT, messages=HELLO)
        assert len(traced.spans) == spans
    assert len(seen) == 3


SCRIPT = """
import os, sys, wakeline
wakeline.instrument()
assert not {"openai", "anthropic", "botocore", "google.genai", "genai_prices"} & set(sys.modules)

from tests.support.providers import *
create = Server(Events(chat_chunks())).openai().chat.completions.create
left_open = create(model=GPT, messages=HELLO, stream=True)
next(left_open)
if child := os.fork():  # while the prices are still loading
    os.waitpid(child, 0)
else:
    list(create(model=GPT, messages=HELLO, stream=True))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_program_that_imports_late_forks_and_exits_with_a_stream_open(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr

    stored = sqlite3.connect(".wakeline/wakeline.db").execute("SELECT cost FROM spans").fetchall()
    assert Counter(stored) == {(None,): 1, (7.5e-05,): 1}


def test_the_lowest_environment_and_the_docs_follow_the_table():
    pins = (ROOT / "tests/environments/lowest.txt").read_text()
    docs = (ROOT / "docs/providers.md").read_text(encoding="utf-8")
    for row in registry.INTEGRATIONS[:5]:
        assert re.search(f"^{row.distribution}=={row.lowest}$", pins, re.M)
        assert f"`{row.distribution}` {row.lowest}" in docs
    pins = (ROOT / "tests/environments/lowest-langchain.txt").read_text()
    for row in registry.INTEGRATIONS:
        if row.name in ("langchain", "langgraph"):
            assert re.search(f"^{row.distribution}=={row.lowest}$", pins, re.M)


def test_a_library_that_another_thread_is_still_importing_is_gated(tmp_path):
    program = """if True:
        import sys, threading, time, wakeline

        def linger(event, details):
            if event == "import" and details[0] == "httpx2._client":
                begun.set()
                time.sleep(1)

        begun = threading.Event()
        sys.addaudithook(linger)
        threading.Thread(target=__import__, args=["httpx2"]).start()
        begun.wait()
        wakeline.instrument(store=False)
        import httpx2

        client = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200)))
        with wakeline.agent("a", budget=wakeline.Budget(model_calls=0)):
            client.post("https://gateway.test/v1/chat/completions", json={"messages": []})
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "BudgetExceeded" in done.stderr and "while patching" not in done.stderr
