import pytest


@pytest.fixture
def work(tmp_path):
    """A folder to watch, with a few files in it."""
    folder = tmp_path / "work"
    (folder / "src").mkdir(parents=True)
    (folder / "src" / "app.py").write_text("print('one')\n")
    (folder / "notes.txt").write_text("notes\n")
    (folder / ".env").write_text("STRIPE_KEY=hunter2\nPORT=80\n")
    return folder
