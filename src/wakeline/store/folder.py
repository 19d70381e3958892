"""The folder that holds a project's store and logs."""

from pathlib import Path

FOLDER = ".wakeline"


def make_private_folder(folder: Path) -> None:
    """Only its user can enter it, and git ignores it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
