"""The report in headless Chromium. Each test leaves its screenshot in pytest's temporary folder."""

import html
import json
import random
import re
import subprocess
import threading
import time
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import wakeline
from tests.support.commands import cli

# A made-up team: each agent's runs, chance of success, tokens a turn and tools.
AGENTS = {
    "triage": (90, 0.98, 700, ["classify"]),
    "support": (120, 0.92, 2500, ["find_order", "read_policy", "reply"]),
    "refunds": (60, 0.85, 4000, ["find_order", "check_payment", "refund"]),
    "researcher": (45, 0.62, 6000, ["search", "open_page", "summarise"]),
}
NASTY = '"><img src=x onerror=alert(1)><script>alert(1)</script>' + "W" * 150

# The report allows no script, so a page around it takes the measurements.
PROBE = """<iframe src="wakeline-report.html" style="width:%dpx;height:900px"></iframe><script>
onload = () => {
  const page = frames[0].document, all = (css) => [...page.querySelectorAll(css)];
  const drawn = (css) => all(css).filter((each) => each.getBoundingClientRect().width > 1).length;
  document.body.textContent = JSON.stringify({
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    leaders: all("#leaderboard tbody th").map((each) => each.innerText),
    lines: drawn("#trust .score"),
    bars: [drawn("#costs .band"), drawn("#durations .band")],
    reasons: all("#riskiest li").map((each) => each.innerText),
    timelines: all("#riskiest details:has(.call)").length,
    spans: drawn("#riskiest details[open] .call"),
    foreign: all("img, script, link, iframe, a").length,
  });
};
</script>"""


@pytest.fixture
def team(monkeypatch):
    rng, now = random.Random(1), [time.time_ns() - 14 * 86_400 * 10**9]
    clocks = {name: getattr(time, name) for name in ("time_ns", "perf_counter_ns")}
    monkeypatch.setattr(time, "time_ns", lambda: now[0])
    monkeypatch.setattr(time, "perf_counter_ns", lambda: now[0] - 10**18)

    def spend(seconds):
        now[0] += int(seconds * rng.lognormvariate(0, 0.4) * 1e9)

    def turn(tool, tokens, *, broken):
        with wakeline.model("gpt-4o-mini", provider="openai") as call:
            call.usage(input=int(tokens * rng.uniform(0.5, 1.5)), output=tokens // 10)
            spend(0.5 + tokens / 4000)

        @wakeline.tool(tool, risk="irreversible" if tool == "refund" else None)
        def act(key):
            spend(0.4)
            if broken:
                raise TimeoutError

        with suppress(TimeoutError):
            act(0 if broken else rng.random())

    wakeline.instrument()
    queue = [name for name, (runs, *_) in AGENTS.items() for _ in range(runs)]
    for name in rng.sample(queue, len(queue)):
        _, chance, tokens, tools = AGENTS[name]
        passed = rng.random() < chance
        with wakeline.agent(name) as run:
            for tool in tools:
                turn(tool, tokens, broken=False)
            for _ in range(0 if passed else rng.randrange(5)):
                turn(tools[-1], tokens, broken=True)
        wakeline.record_outcome(run.id, passed)
        spend(3000)
    for name, clock in clocks.items():
        monkeypatch.setattr(time, name, clock)


def write_report():
    assert cli("report").exit_code == 0


def measure(chromium, width):
    """What the page shows at this width, and the paths that it asked for."""
    Path("probe.html").write_text(PROBE % width)
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=Path.cwd())) as server:
        threading.Thread(target=server.serve_forever).start()
        url = f"http://127.0.0.1:{server.server_port}/probe.html"
        try:
            dom = subprocess.run([*chromium, "--dump-dom", url], capture_output=True, timeout=120)
        finally:
            server.shutdown()
    shown = json.loads(html.unescape(re.search("<body>(.*)</body>", dom.stdout.decode())[1]))
    return shown, set(asked) - {"/probe.html", "/favicon.ico"}


def photograph(chromium, width, height):
    page = Path("wakeline-report.html").resolve()
    picture = page.with_name("report.png")
    options = [f"--window-size={width},{height}", "--hide-scrollbars", f"--screenshot={picture}"]
    subprocess.run([*chromium, *options, page.as_uri()], capture_output=True, timeout=120)
    assert picture.stat().st_size > 20_000  # a blank page is under 10 kB


def test_every_part_is_drawn(team, chromium):
    write_report()
    shown, asked = measure(chromium, 1200)
    assert asked == {"/wakeline-report.html"}
    assert shown["leaders"] == list(AGENTS)
    assert (shown["lines"], shown["bars"], shown["timelines"]) == (4, [4, 4], 20)
    assert "The last 4 tool calls in a row failed." in shown["reasons"]
    assert shown["spans"] > 10 and not shown["overflows"]
    photograph(chromium, 1200, 1590)


def test_hostile_names_stay_text_and_fit_a_phone(chromium):
    wakeline.instrument()
    tool = wakeline.tool(NASTY)(lambda: None)
    with wakeline.context(case=NASTY, version=NASTY, run_id=NASTY[:50]), wakeline.agent(NASTY):
        tool(), tool()
    write_report()
    shown, asked = measure(chromium, 380)
    assert (shown["leaders"], shown["foreign"], shown["overflows"]) == ([NASTY], 0, False)
    assert NASTY in shown["reasons"][0]
    assert asked == {"/wakeline-report.html"}
    photograph(chromium, 500, 1600)
