"""`@pytest.mark.wakeline`: a test is a case, and its result is the outcome of its runs."""

from __future__ import annotations

import re
import time
from collections import Counter, defaultdict
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

import wakeline
from wakeline._runtime.settings import settings
from wakeline.events import bus
from wakeline.pipeline import scope
from wakeline.pipeline.records import NO_LABELS
from wakeline.schema.formats import format_cost, plural, printable
from wakeline.scoring.estimators import pass_k
from wakeline.store import active, run_table, score_tables

if TYPE_CHECKING:
    from wakeline.events.event import Event
    from wakeline.store import Store

_TRIAL = "_wakeline_trial"
_OPTIONS = ("case", "version", "repeat")
_RUNS = pytest.StashKey["_Runs"]()


class _Runs(bus.Listener):
    """The outermost runs that one test starts or continues."""

    def __init__(self, case: str, version: str | None) -> None:
        self.case, self.labels = case, wakeline.context(case=case, version=version)
        self.ids: dict[str, None] = {}
        self._seen: set[str] = set()
        self.started_ns = self.recorded_ns = time.time_ns()
        self.own: dict[str, bool] = {}  # the outcomes that the test recorded itself
        self.store: Store | None = None
        self.is_trial = False
        self.in_test = self.subtest_failed = False
        self.instruments = not settings.instrumented
        super().__init__(self._note, ("run.started", "run.resumed"))

    def _note(self, event: Event) -> None:
        if event.run_id:
            self._seen.add(event.run_id)
            if event.data["parent_run_id"] not in self._seen:
                self.ids[event.run_id] = None


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("wakeline")
    group.addoption("--wakeline-version", help="The version of the marked tests' runs.")
    group.addoption("--wakeline-repeat", type=int, help="Run each marked test this many times.")


def pytest_configure(config: pytest.Config) -> None:
    usage = "wakeline(case=None, version=None, repeat=1): its result is the outcome of its runs"
    config.addinivalue_line("markers", usage)


def _options(node: pytest.Item) -> dict[str, Any] | None:
    """The nearest marker wins for each option, and the command line wins over all."""
    marks = list(node.iter_markers("wakeline"))
    if not marks:
        return None
    options: dict[str, Any] = {"case": None, "version": None, "repeat": 1}
    for mark in reversed(marks):
        if len(mark.args) > 1 or not mark.kwargs.keys() <= set(_OPTIONS):
            pytest.fail("pytest.mark.wakeline takes case=, version= and repeat=", pytrace=False)
        options |= dict(zip(_OPTIONS, mark.args, strict=False)) | dict(mark.kwargs)
    for name in ("version", "repeat"):
        if (given := node.config.getoption(f"wakeline_{name}")) is not None:
            options[name] = given
    if type(options["repeat"]) is not int or options["repeat"] < 1:
        pytest.fail(f"repeat must be 1 or more, not {options['repeat']!r}", pytrace=False)
    return options


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    options = _options(metafunc.definition)
    if options and options["repeat"] > 1:
        metafunc.fixturenames.append(_TRIAL)
        metafunc.parametrize(_TRIAL, range(1, options["repeat"] + 1), ids="trial{}".format)


def _case(item: pytest.Item, named: object) -> str:
    """All trials are one case, and each set of parameters is another."""
    spec = getattr(item, "callspec", None)
    given = spec.id if spec else ""
    test = item.nodeid.removesuffix(f"[{given}]")
    if spec and _TRIAL in spec.params:
        given = re.sub(r"(^|-)trial\d+$", "", given)
    return (test if named is None else str(named)) + (f"[{given}]" if given else "")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None]:
    if (options := _options(item)) is None:
        return (yield)
    runs = item.stash[_RUNS] = _Runs(_case(item, options["case"]), options["version"])
    if runs.instruments:
        wakeline.instrument()
    with runs.labels:
        # A run on any thread gets the outcome, so it gets the case and version too.
        given = scope.labels(None)
        scope.default.labels = NO_LABELS._replace(case=given.case, version=given.version)
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item: pytest.Item) -> None:
    if _RUNS in item.stash:
        scope.default.labels = NO_LABELS


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    if (runs := item.stash.get(_RUNS, None)) is None or not isinstance(item, pytest.Function):
        return (yield)
    # On the function, since an async plug-in may run it in a task that it made earlier.
    test, item.obj = item.obj, runs.labels(item.obj)
    runs.in_test = True
    try:
        return (yield)
    finally:
        item.obj, runs.in_test = test, False


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if (runs := item.stash.get(_RUNS, None)) is None:
        return report
    has_result = hasattr(report, "wasxfail") or not report.skipped
    if runs.in_test:  # a subtest's report
        runs.subtest_failed |= has_result and call.excinfo is not None
    elif call.when == "teardown":
        runs.cancel()
        if runs.is_trial and has_result and call.excinfo is not None:
            with active.using(runs.store):  # a fixture may have shut wakeline down
                _record(runs, passed=False, report=report)
            active.release(runs.store)
        if runs.instruments:
            wakeline.shutdown()
    elif call.when == "call" or not report.passed:
        runs.cancel()
        runs.store = active.in_use()
        runs.is_trial = runs.subtest_failed or report.failed or (call.when == "call" and has_result)
        if runs.is_trial:
            _record(runs, passed=call.excinfo is None and not runs.subtest_failed, report=report)
        else:
            _withdraw(runs, report)
    return report


def _withdraw(runs: _Runs, report: pytest.TestReport) -> None:
    """A skipped test's runs keep their cost. With a version, `compare` would go by their status."""
    if not (runs.ids and runs.store):
        return
    try:
        with runs.store.transaction(create=False) as tx:
            for run_id in runs.ids.keys() - score_tables.outcomes_of(tx, list(runs.ids)):
                run_table.clear_case_and_version(tx, run_id)
    except wakeline.WakelineError as error:
        report.outcome, report.longrepr = "failed", f"Its skip was not stored: {error}"


def _record(runs: _Runs, *, passed: bool, report: pytest.TestReport) -> None:
    cost, is_partial, own = 0.0, False, runs.own
    try:
        if runs.ids:
            with active.require().reading() as tx:
                own |= score_tables.outcomes_of(tx, list(runs.ids), since_ns=runs.recorded_ns)
        for run_id in runs.ids:
            if run_id not in own:
                wakeline.record_outcome(run_id, passed)
            run = wakeline.inspect(run_id).run
            cost, is_partial = cost + (run.cost or 0), is_partial or run.cost_is_partial
    except wakeline.WakelineError as error:
        is_partial = True
        if report.passed:  # or a later comparison would miss this case, with nothing said here
            report.outcome, report.longrepr = "failed", f"Its outcome was not stored: {error}"
    runs.recorded_ns = time.time_ns() + 1
    # On the report, which xdist carries to the process that prints the summary.
    vars(report)["wakeline"] = {
        "id": f"{report.nodeid} {runs.started_ns}",
        "case": runs.case,
        "passed": passed and all(own.values()),
        "runs": len(runs.ids),
        "cost": cost,
        "is_partial": is_partial,
    }


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reports = (report for some in terminalreporter.stats.values() for report in some)
    told = [found for report in reports if (found := getattr(report, "wakeline", None))]
    # A trial whose teardown failed is told of twice, and its failure stands.
    trials = {each["id"]: each for each in sorted(told, key=lambda t: not t["passed"])}.values()
    if not trials:
        return
    cases = defaultdict(list)
    for trial in trials:
        cases[trial["case"]].append(trial["passed"])
    passed, is_partial = (
        sum(each["passed"] for each in trials),
        any(t["is_partial"] for t in trials),
    )
    cost = sum(trial["cost"] for trial in trials)
    lines = [
        f"{plural(len(cases), 'case')}: {passed:,} of {plural(len(trials), 'trial')} passed"
        f" ({passed / len(trials):.0%}), cost"
        f" {format_cost(cost if cost or not is_partial else None, is_partial)}"
    ]
    chances = pass_k(Counter((sum(results), len(results)) for results in cases.values()))
    if len(chances) > 1:
        lines.append(", ".join(f"pass^{k} {chance:.2f}" for k, chance in chances.items()))
    if idle := sorted({trial["case"] for trial in trials if not trial["runs"]}):
        lines.append(f"No run was made in {plural(len(idle), 'case')}, such as {idle[0]}")
    terminalreporter.section("wakeline")
    for line in lines:
        terminalreporter.line(printable(line))
