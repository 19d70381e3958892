"""Reading what an agent did to files, and rolling it back."""

from playwright.sync_api import expect

import wakeline

CODER = """
    import pathlib, sys
    import wakeline

    wakeline.instrument()
    folder = pathlib.Path(sys.argv[1])
    with wakeline.context(run_id="jobs/7"), wakeline.agent("coder", watch=folder):
        (folder / "page.html").write_text("one\\n<img src=x>\\nthree\\n")
        (folder / "notes.txt").write_text("the agent's\\n")
        (folder / "new.txt").write_text("new\\n")
"""


def roll_back(page, paths):
    """By the keyboard, whose focus starts on Cancel and stays in the dialog."""
    page.get_by_role("button", name="Roll back").press("Enter")
    for name in f"Restore {paths}", "Cancel", f"Restore {paths}":
        page.keyboard.press("Tab")
        expect(page.get_by_role("dialog").get_by_role("button", name=name)).to_be_focused()
    page.keyboard.press("Enter")


def test_only_what_was_previewed_is_rolled_back(page, agent, tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    before = {"page.html": "one\ntwo\nthree\n", "notes.txt": "the first\n"}
    for name, text in before.items():
        (folder / name).write_text(text)

    def files():
        return {file.name: file.read_text() for file in folder.iterdir()}

    assert agent(CODER, folder).wait() == 0
    page.goto("/runs/jobs%2F7")
    page.get_by_role("link", name="Changes").click()
    lines = page.locator(".change", has_text="page.html").locator("tr")
    expect(lines).to_have_text(["11one", "2two", "2<img src=x>", "33three"])
    page.get_by_role("link", name="Preview the rollback").click()
    expect(page.locator("#restored tr")).to_have_count(3)

    (folder / "notes.txt").write_text("a person's\n")
    edited = files()
    page.expected.append("409")
    roll_back(page, "3 paths")
    expect(page.get_by_role("alert")).to_contain_text("changed since the preview")
    expect(page.locator("#conflicts")).to_contain_text("notes.txt changed since the run")
    assert files() == edited

    roll_back(page, "2 paths")
    expect(page.get_by_text("Restored 2 paths. 1 conflict left alone.")).to_be_visible()
    assert files() == before | {"notes.txt": "a person's\n"}
    person = page.locator(".who").inner_text()
    expect(page.get_by_text(f"Rolled back by {person}")).to_be_visible()
    [undoing] = wakeline.list_runs(agent="wakeline.rollback")
    assert undoing.labels == {"undoes": "jobs/7", "by": person}

    page.get_by_role("link", name="Preview the rollback").click()
    page.get_by_role("link", name="overwrites changed files too").click()
    roll_back(page, "1 path")
    expect(page.get_by_text("Restored 1 path.")).to_be_visible()
    assert files() == before
