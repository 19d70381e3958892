import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import wakeline
from tests.ledger.trees import (
    backup_of,
    changes_of,
    posix_only,
    snapshot,
    watched,
)
from tests.support.commands import cli

FORMS = [(), ("--full",), ("--diff",), ("--markdown",)]


@pytest.fixture
def run_id(work):
    with wakeline.agent("editor", watch=work) as run:
        wakeline.record_change(
            "config", "service", before={"port": 1}, after={"port": 2}, rollback="set it back"
        )
        with wakeline.tool("edit", watch=work):
            (work / "src/app.py").write_text("print('draft')\n")
            (work / "scratch").touch()
        (work / "src/app.py").write_text("print('two')\n")
        (work / "new.txt").write_bytes(b"\0")
        for name in "scratch", ".env":
            (work / name).unlink()
    return run.id


def test_one_line_each(run_id):
    lines = cli("changes").stdout.splitlines()
    assert len(lines) == len(changes_of(run_id)) == 7
    pattern = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\dZ +config +service +reversible: no +port changed"
    assert re.fullmatch(pattern, lines[0])


def test_full_entries_and_json(run_id):
    output = cli("changes", run_id[:6], "--full").stdout
    assert "field       port: 1 -> 2" in output
    assert changes_of(run_id)[-1].after["sha256"] in output
    listed = json.loads(cli("changes", run_id, "--json").stdout)
    assert [wakeline.Change(**each) for each in listed] == changes_of(run_id)
    assert cli("changes", run_id, "--full", "--diff").exit_code == 2
    assert cli("changes", "no-such-run").exit_code == 1


def test_the_diff_is_net_and_masks_settings(run_id):
    output = cli("changes", run_id, "--diff").stdout
    for part in "-print('one')\n+print('two')\n", "-port: 1\n+port: 2\n", "(binary)", "-PORT=80":
        assert part in output
    for part in "draft", "scratch", "hunter2":
        assert part not in output


@posix_only
def test_git_can_apply_the_diff(work):
    rng, edited = random.Random(1), {}
    for index in range(60):
        lines = [f"{rng.randrange(4)}\n" for _ in range(rng.choice([1, 5, 40]))]
        (work / str(index)).write_text("".join(lines))
        for _ in range(rng.randint(1, 3)):
            at = rng.randint(0, len(lines))
            lines[at : at + rng.randrange(3)] = [f"{rng.randrange(4)}\n"] * rng.randrange(3)
        edited[work / str(index)] = "".join(lines) + rng.choice(["", "", "end"])
    run_id = watched(work, lambda: [path.write_text(text) for path, text in edited.items()])
    diff, after = cli("changes", run_id, "--diff").stdout, snapshot(work)
    wakeline.rollback(run_id)
    subprocess.run(["git", "apply", "-p0"], input=diff, text=True, check=True)
    assert snapshot(work) == after


def test_the_summary(run_id):
    title, *sections = cli("changes", run_id, "--markdown").stdout.split("\n## ")
    sections = dict(section.split("\n", 1) for section in sections)
    first, *_, last = (c for c in changes_of(run_id) if c.target.endswith("app.py"))
    assert title == f"# Changes of run {run_id}, {first.timestamp:%Y-%m-%d}\n"
    expected = {
        "Files created": "new.txt",
        "Files modified": f"`{first.before['sha256']}` | `{last.after['sha256']}`",
        "Files deleted": ".env",
        "External actions": "| config | `service` | not stated | no |",
        "Open rollback items": "would restore 3 paths\n- [ ] By hand: `service`: set it back",
    }
    assert list(sections) == list(expected)
    assert all(part in sections[name] for name, part in expected.items())
    wakeline.rollback(run_id)
    assert "would restore" not in cli("changes", run_id, "--markdown").stdout


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such file names")
def test_any_name_stays_text_in_every_output(work):
    name = os.fsdecode(b"a|b\\|`c`\n# <img src=x>[bold]\x1b[2J\xff")
    with wakeline.agent("a", watch=work) as run:
        (work / name).write_bytes(b"\x1b[2J\xfe\r\n")
        wakeline.record_change("api", name + "\0", description=name, rollback=name, after=name)
    assert changes_of(run.id)[1].target == str(work / name)
    wakeline.inspect(run.id).model_dump_json()
    commands = [("changes", run.id, *form) for form in [*FORMS, ("--json",)]]
    for command in [*commands, ("rollback", run.id, "--dry-run")]:
        output = cli(*command).stdout
        assert not re.search("[\x1b\r\0]|^# <img", output, re.MULTILINE)
        assert "[bold]" in output
    assert len(cli("changes", run.id).stdout.splitlines()) == 2
    html = MarkdownIt().enable("table").render(cli("changes", run.id, "--markdown").stdout)
    shown = r"a|b\|`c`\n# &lt;img src=x&gt;[bold]\x1b[2J\udcff"
    assert f"<td><code>work/{shown}</code></td>" in html
    assert f"<td>{shown}</td>" in html
    assert "<img" not in html
    assert cli("verify").exit_code == 0


def test_rollback_shows_its_plan_and_asks_first(work, run_id):
    after = snapshot(work)
    for typed in "n\n", "":
        result = cli("rollback", run_id, typed=typed)
        assert (result.exit_code, snapshot(work)) == (1, after)
        assert f"put back  {Path('work/.env')}" in result.output
    assert cli("rollback", run_id, "--dry-run").exit_code == 0
    assert snapshot(work) == after
    assert "Restored 3 paths" in cli("rollback", "last", typed="y\n").stdout
    assert "Nothing to restore" in cli("rollback", "last", "--yes").stdout
    assert (work / ".env").exists()


def test_rollback_exits_1_on_a_conflict(work, run_id):
    (work / "new.txt").write_text("mine")
    result = cli("rollback", run_id, "--yes", "--json")
    assert (result.exit_code, len(json.loads(result.stdout)["conflicts"])) == (1, 1)
    assert cli("rollback", run_id, "--yes", "--force").exit_code == 0


def test_a_rollback_from_another_folder_goes_to_the_runs_own_store(work, run_id, monkeypatch):
    wakeline.shutdown()
    elsewhere = work / "elsewhere.db"
    monkeypatch.setenv("WAKELINE_STORE", str(elsewhere))
    assert "Restored 3 paths" in cli("rollback", run_id, "--yes").stdout
    wakeline.shutdown()
    monkeypatch.delenv("WAKELINE_STORE")
    assert (wakeline.list_runs()[0].agent, elsewhere.exists()) == ("wakeline.rollback", False)


def test_the_same_manual_step_is_printed_once(work):
    with wakeline.agent("a"):
        for _ in range(3):
            wakeline.tool("shell", action="exec")(lambda: None)()
    for command in ("rollback", "last"), ("changes", "--markdown"):
        assert re.findall("cannot be undone.*", cli(*command).stdout) == [
            "cannot be undone (3 times)"
        ]


def passed(target, **options):
    return {check.name for check in wakeline.preflight(target, **options).checks if check.passed}


def test_preflight_of_a_watched_file(work):
    notes = work / "notes.txt"
    assert passed(notes) == passed("missing") == {"notified"}
    with wakeline.tool("delete", watch=work):
        assert wakeline.preflight(notes)
        assert wakeline.preflight("work")
        assert passed(notes, risk="critical") == {"backup", "ledger", "rehearsal"}
        notes.write_text("new")
    assert wakeline.preflight(notes).passed
    [change] = changes_of("last")
    backup_of(change.after["sha256"]).write_bytes(b"bad")
    assert passed(notes) == {"backup", "ledger", "notified"}
    notes.write_text("newer")
    assert passed(notes) == {"ledger", "notified"}


def test_preflight_counts_git_only_for_what_is_committed(work):
    git = ["git", "-C", work, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for command in ["init"], ["add", "src", "notes.txt"], ["commit", "-m", "first"]:
        subprocess.run([*git, *command], check=True, capture_output=True)
    assert (
        passed(work / "src") == passed(work / "src/app.py") == {"backup", "rehearsal", "notified"}
    )
    (work / "notes.txt").write_text("uncommitted")
    for target in work / "notes.txt", work / ".env", work:
        assert passed(target) == {"notified"}


def test_preflight_takes_the_risk_of_the_running_tool(work):
    check = wakeline.tool("drop", risk="irreversible")(lambda: wakeline.preflight(work).notified)
    assert not check().passed
    wakeline.on_any(lambda event: None)
    assert check().passed


def test_the_example():
    example = Path(__file__).parents[2] / "examples/edit_and_roll_back.py"
    output = subprocess.run([sys.executable, example], capture_output=True, text=True).stdout
    assert "## Files modified" in output
    assert output.endswith("The project is as it was: True\n")
