import os
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

import wakeline
from tests.support.commands import cli


def compare(**options):
    return wakeline.compare("solver", "main", "new", **options)


def test_the_cases_that_changed_come_with_the_runs_that_differ(run):
    run("broke", passed=False)
    good = run("broke", passed=True)
    run("broke", passed=True), run("broke", "new", True)
    bad = run("broke", "new", ends="failed")
    run("broke", "new", False)
    run("mended", passed=False), run("mended", "new", True)
    run("same", passed=True), run("same", "new", True)
    found = compare()
    [broke], [mended] = found.regressions, found.improvements
    assert (broke.case, mended.case, found.missing) == ("broke", "mended", [])
    assert (broke.baseline_run_ids[0], broke.candidate_run_ids[0]) == (good, bad)
    assert (
        f"broke: success 66.7% to 33.3%; runs {good[:8]}"
        in cli("compare", "solver", "main", "new").output
    )


def test_each_missing_case_has_its_own_cause(run):
    for case in ("both", "unscored", "absent", "blocked", "crashed"):
        run(case, passed=True)
    run("both", "new", True), run("both", "new")
    run("unscored", "new"), run("unscored", "new", ends="failed")
    run("blocked", "new", ends="blocked"), run("crashed", "new", ends="failed")
    run("added", "new", True)
    run("unscored before"), run("unscored before", "new", False)
    found = compare()
    assert found.why_missing == {
        "absent": "the candidate did not run it",
        "added": "only the candidate ran it",
        "blocked": "the candidate's runs are blocked",
        "unscored": "the candidate's runs have no outcome",
        "unscored before": "the baseline's runs have no outcome",
    }
    assert (found.missing, found.candidate_runs) == (list(found.why_missing), 2)
    assert [each.case for each in found.regressions] == ["crashed"]
    for form in (), ("--markdown",):
        said = cli("compare", "solver", "main", "new", *form)
        assert (said.exit_code, "5 of 7 cases missing" in said.output.splitlines()[0]) == (0, True)
    assert cli("compare", "solver", "main", "new", "--require-all").exit_code == 1


@pytest.mark.parametrize(
    ("ends", "cause"), [(None, "have no outcome"), ("blocked", "3 are blocked")]
)
def test_a_candidate_with_nothing_to_compare_is_an_error_that_says_why(run, ends, cause):
    for case in "abc":
        run(case, passed=False), run(case, "new", ends=ends)
    said = cli("compare", "solver", "main", "new")
    assert (said.exit_code, cause in " ".join(said.output.split())) == (2, True)


def test_a_new_case_breaks_no_requirement_but_counts_towards_the_least_success(run):
    run("old", passed=True), run("old", "new", True), run("added", "new", False)
    assert compare(require_all=True, min_success=0.5).verdict == "inconclusive"
    assert compare(min_success=0.6).verdict == "worse"
    assert cli("compare", "solver", "main", "new", "--min-success", "60%").exit_code == 1


def test_since_leaves_earlier_runs_out(run):
    run(passed=True), run("a", "new", False)
    now = datetime.now(UTC)
    run(passed=True), run("a", "new", True)
    assert (len(compare().regressions), compare(since=now).regressions) == (1, [])
    assert cli("compare", "solver", "main", "new", "--since", "2999-01-01").exit_code == 2


@pytest.mark.parametrize(
    ("margins", "verdict"),
    [
        ({}, "inconclusive"),
        ({"Quality": 0.1}, "worse"),
        ({"quality": 0.3}, "inconclusive"),
        ({"toxicity": 0}, "better"),
    ],
)
def test_a_score_decides_with_a_margin(run, margins, verdict):
    for case in range(10):
        run(case, quality=0.1 + case / 100, toxicity=0.5)
        run(case, "new", quality=-0.1, toxicity=0.2 + case / 100)
    found = compare(margins=margins)
    assert (found.verdict, len(found.regressions)) == (verdict, 10 * (verdict == "worse"))
    assert found.scores["quality"].change == pytest.approx(-0.245)


def test_a_score_with_both_directions_is_refused(run):
    run(tone=1)
    wakeline.score(run("a", "new"), "tone", 2, higher_is_better=False)
    with pytest.raises(wakeline.ConfigurationError, match="both true and false"):
        compare()


def test_names_stay_text_in_markdown(run):
    case, score = "[x](y) $1", "<b>|@all"
    run(case, passed=True, **{score: 1}), run(case, "new", False, **{score: 0})
    page = cli("compare", "solver", "main", "new", "--markdown").output
    assert f"- `{case}`: success" in page
    assert "| \\<b\\>\\|@\u200ball |" in page


EVALUATE = """
import os, wakeline
wakeline.instrument()
for case in range(12):
    with wakeline.context(case=f"case-{case}", version=os.environ["VERSION"]):
        with wakeline.agent("solver") as run:
            pass
    wakeline.record_outcome(run.id, os.environ["VERSION"] == "baseline" or case < 4)
"""


def test_the_manuals_pull_request_recipe_fails_a_worse_candidate_and_names_its_cases():
    manual = (Path(__file__).parents[2] / "docs/guides/gate-a-pull-request.md").read_text()
    [job] = yaml.safe_load(re.search(r"```yaml\n(.*?)```", manual, re.S)[1])["jobs"].values()
    Path("evaluate.py").write_text(EVALUATE)
    codes = []
    for event, version in ("push", "baseline"), ("pull_request", "candidate"):
        assert f"'{version}'" in job["env"]["VERSION"]
        env = {
            **os.environ,
            **job["env"],
            "VERSION": version,
            "GITHUB_STEP_SUMMARY": "summary.md",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        # The folder stays between the two jobs, as the cache would carry it.
        for step in job["steps"]:
            command = step.get("run", "pip")
            if not command.startswith("pip") and event in step.get("if", event):
                codes.append(subprocess.run(["bash", "-ec", command], env=env).returncode)
    assert codes == [0, 0, 1]
    named = re.findall(
        r"^- `case-(\d+)`: success 100.0% to 0.0%", Path("summary.md").read_text(), re.M
    )
    assert sorted(map(int, named)) == list(range(4, 12))


def test_a_score_keeps_its_names_direction(run):
    for case in "abcdefgh":
        run(case, "main", toxicity=0.1)
        wakeline.score(run(case, "new"), "Toxicity", 0.6)
    assert compare(margins={"toxicity": 0.1}).verdict == "worse"


def test_a_score_that_few_cases_have_does_not_meet_require_all(run):
    run("a", quality=1), run("a", "new", quality=1), run("b", quality=1), run("b", "new")
    assert compare(require_all=True).verdict == "inconclusive"
    assert compare(margins={"quality": 0.1}).verdict == "inconclusive"
    found = compare(margins={"quality": 0.1}, require_all=True)
    assert (found.verdict, "quality could not be compared in 1" in found.reasons[0]) == (
        "worse",
        True,
    )


@pytest.mark.parametrize(
    ("flags", "code", "told"),
    [
        ("--margin calls=20", 0, "calls=20 is a margin of 2000%. For 20%, add the % sign."),
        ("--margin success=5", 2, "For 5%, add the % sign."),
        ("--margin calls=1,000", 2, "a fraction or thousands"),
        ("--margin calls=200% --margin quality=2", 0, ""),
        ("--since 2999-01-01", 2, "no run of it began then"),
    ],
)
def test_what_may_be_misread_is_explained(run, flags, code, told):
    run(quality=1), run("a", "new", quality=1)
    said = cli("compare", "solver", "main", "new", *flags.split())
    assert (said.exit_code, told in said.stderr, bool(said.stderr)) == (code, True, bool(told))
