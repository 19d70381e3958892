"""Install wakeline as a user would, and use it outside the checkout. It needs a package index."""

import html
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx2
import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from tests.pipeline.spans import agent, span
from tests.support.commands import scripted_model
from tests.web.server import INGEST_TOKEN, TOKEN, serving

ROOT = Path(__file__).parents[2]
UV = ROOT / ".venvs" / "uv" / "bin" / "uv"


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(*requirements):
    run(UV, "venv", "--python", sys.executable, "venv")
    run(UV, "pip", "install", "--python", "venv", *requirements)
    return Path("venv/bin").absolute()


def test_the_wheel_is_typed(wheel):
    assert "wakeline/py.typed" in zipfile.ZipFile(wheel).namelist()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_demo_and_the_commands(wheel, source):
    address = wheel.as_uri() if source == "wheel" else f"git+{ROOT.as_uri()}"
    wakeline = install(f"wakeline[demo] @ {address}") / "wakeline"
    assert "tool refund" in run(wakeline, "demo")
    assert "handoff support" in run(wakeline, "show", "last")
    assert len(json.loads(run(wakeline, "runs", "--json"))) > 2
    run(wakeline, "report")
    assert "router" in next(Path().glob("*.html")).read_text()


def test_the_web_app_needs_its_extra_and_comes_whole(wheel):
    programs = install(f"wakeline @ {wheel.as_uri()}")
    for command in ["wakeline", "serve", "--port", "0"], ["python", "-c", "import wakeline.web"]:
        done = subprocess.run([programs / command[0], *command[1:]], capture_output=True, text=True)
        assert done.returncode
        assert 'pip install "wakeline[web]"' in done.stderr.splitlines()[-1]

    run(UV, "pip", "install", "--python", "venv", f"wakeline[web] @ {wheel.as_uri()}")
    source = ROOT / "src"
    files = [*source.glob("wakeline/*/templates/*"), *source.glob("wakeline/*/static/*")]
    assert {str(file.relative_to(source)) for file in files} < set(
        zipfile.ZipFile(wheel).namelist()
    )
    with (
        serving(python=programs / "python") as url,
        httpx2.Client(base_url=url, trust_env=False, follow_redirects=True) as browser,
    ):
        spans = encode_spans([span(agent("from-afar"))]).SerializeToString()
        headers = {
            "authorization": f"Bearer {INGEST_TOKEN}",
            "content-type": "application/x-protobuf",
        }
        browser.post("/v1/traces", content=spans, headers=headers).raise_for_status()
        first = browser.get("/", params={"token": TOKEN}).text
        assert "from-afar" in first
        links = set(re.findall(r' (?:href|src)="(/[^"]*)"', first))
        assert any(".css" in link for link in links)
        assert {browser.get(html.unescape(link)).status_code for link in links} == {200}


@pytest.mark.parametrize("runner", ["opentelemetry-instrumentation", "opentelemetry-distro"])
def test_opentelemetry_instrument_picks_it_up(wheel, runner, monkeypatch):
    for signal in ("TRACES", "METRICS", "LOGS"):
        monkeypatch.setenv(f"OTEL_{signal}_EXPORTER", "none")  # a distro's default is a collector
    programs = install(f"wakeline[demo] @ {wheel.as_uri()}", runner)
    Path("app.py").write_text(
        "import openai, sys\n"
        "openai.OpenAI(base_url=sys.argv[1], api_key='none').chat.completions.create(\n"
        "    model='gpt-4o-mini', messages=[{'role': 'user', 'content': 'Hello'}])\n"
    )
    with scripted_model(latency=0) as url:
        run(programs / "opentelemetry-instrument", programs / "python", "app.py", url)
    assert "gpt-4o-mini" in run(programs / "wakeline", "show", "last")


@pytest.mark.parametrize(
    ("file", "before", "after", "is_break"),
    [
        ("gates/supervision.py", "def abort(run_id: str,", "def abort(id_: str,", True),
        ("schema/runs.py", "    cost_is_partial: bool\n", "", True),
        ("schema/attributes.py", '"wakeline.cost"', '"wakeline.price"', True),
        ("gates/admission.py", "def rank(", "def order(", False),
    ],
)
def test_the_api_check_tells_a_break_from_an_inner_change(file, before, after, is_break):
    run("git", "clone", "--quiet", ROOT, "copy")
    path = Path("copy/src/wakeline") / file
    assert before in path.read_text()
    path.write_text(path.read_text().replace(before, after))
    check = [sys.executable, ROOT / ".ci" / "check_api.py", "copy"]
    done = subprocess.run(check, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (is_break, ""), done.stdout
