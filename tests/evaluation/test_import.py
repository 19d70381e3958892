import json
from pathlib import Path

import pytest

import wakeline
from tests.support.commands import cli

BY_CASE = "agent,version,case,outcome,quality\n"


def load(text, *flags, encoding="utf-8"):
    Path("graded").write_bytes(text.encode(encoding))
    return cli("outcome", "--from", "graded", *flags)


def state(run_id):
    found = wakeline.inspect(run_id)
    return found.outcome and found.outcome.passed, found.scores


@pytest.mark.parametrize(
    "text",
    [
        BY_CASE + "solver,main,a,pass,0.25\nsolver,main,b,fail,1234.5",
        "\ufeff Run ID ; PASSED ;Quality\r\n;;\r\n{a};TRUE;0,25\r\n\r\n{b};FALSCH;1.234,5\r\n",
        'Graded\n\nrun_id,result,quality,question\n{a},1.0,25%,Why?\n{b},No,"1,234.5",How?\n',
        "sep=\t\nrun\toutcome\tname\tvalue\n{a}\tyes\tQuality\t,25\n{b}\t0\tquality\t1 234,5\n",
        '{{"run_id": "{a}", "passed": true, "scores": {{"quality": 0.25}}}}\n\n'
        '{{"Agent": "solver", "version": "main", "case": "b", '
        '"outcome": "FAIL", "quality": 1234.5}}',
        "Unnamed: 0,run_id,outcome,quality,day\n0,{a},Y,0.25,30.12.2026,\n1,{b},n,1234.5,1.1.27,\n",
    ],
    ids=["clean", "semicolons", "title", "long", "json lines", "index and dates"],
)
def test_every_way_of_saving_gives_the_same_result(run, text):
    a, b = run("a"), run("b")
    said = load(text.format(a=a, b=b[:10]), "--json")
    assert json.loads(said.stdout)["outcomes"] == 2
    assert [state(a), state(b)] == [(True, {"quality": 0.25}), (False, {"quality": 1234.5})]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("solver,main,b,maybe,1", "line 3: an outcome is pass or fail"),
        ("solver,main,b,pass,high", "line 3: quality is 'high'"),
        ('solver,main,b,pass,"1,234"', "line 3: quality is '1,234', which may be"),
        ("solver,main,b,pass,0,5", "line 3 has more cells"),
        ("solver,main,gone,pass,1", "line 3: 'solver' has no runs"),
        ("solver,main,twice,pass,1", "line 3: 'solver' has 2 runs"),
        ("solver,main,a,fail,0.5", "line 3: line 2 gives this run another outcome"),
        ("solver,,b,pass,1", "line 3: it needs a run_id"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_imported(run, row, cause):
    first, *_ = run("a"), run("b"), run("twice"), run("twice")
    said = load(f"{BY_CASE}solver,main,a,pass,0.5\n{row}\n")
    assert (said.exit_code, cause in " ".join(said.output.split())) == (2, True)
    assert state(first) == (None, {})


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("name,outcome\nx,pass", "utf-8", "no header has a column run_id"),
        ("run_id,question\nx,Why?", "utf-8", "no outcome and no score"),
        ('{"run_id": "x"\n', "utf-8", "line 1 is not JSON"),
        ("run_id,quality,note\nx,0,8", "utf-8", "line 2: quality may be 0,8"),
        ("run_id,quality,tone\nx,0,8,", "utf-8", "line 2: quality may be 0,8"),
        ("run_id,quality\nx,80%\ny,75", "utf-8", "line 3: quality is '75' among percentages"),
        (BY_CASE, "utf-16", "save it as CSV UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(text, encoding, cause):
    said = load(text, encoding=encoding)
    assert (said.exit_code, cause in " ".join(said.output.split())) == (2, True)


def test_a_direction_is_kept_for_later_imports_and_a_column_can_be_ignored(run):
    rows = "run_id,harm,trial\n{},{},1\n"
    load(rows.format(run(), 1), "--lower-is-better", "Harm", "--ignore", "Trial")
    load(rows.format(run("a", "new"), 0), "--ignore", "trial")
    found = wakeline.compare("solver", "main", "new", margins={"harm": 0})
    assert (list(found.scores), len(found.improvements)) == (["harm"], 1)


def test_a_whole_number_names_its_case_with_or_without_a_fraction(run):
    one, two, other = run("1"), run("2"), run("2.0")
    assert load(f"{BY_CASE}solver,main,1.0,pass,\nsolver,main,2.0,fail,\n").exit_code == 0
    assert [state(each)[0] for each in (one, two, other)] == [True, None, False]


def test_a_note_of_digits_can_be_ignored(run):
    load(f"run_id,stars,note\n{(made := run())},4,17\n", "--ignore", "note")
    assert state(made) == (None, {"stars": 4})
