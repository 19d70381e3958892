"""The folder that holds a project's store and logs."""

from pathlib import Path

from wakeline._runtime.paths import make_folder

FOLDER = ".wakeline"


def make_private_folder(folder: Path) -> None:
    """Only its user can enter it, and git ignores it."""
    make_folder(folder, 0o700)
    (folder / ".gitignore").write_text("*\n")
