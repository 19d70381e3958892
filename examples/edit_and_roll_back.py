"""An agent edits a project, and its work is summarised and then undone.

    python examples/edit_and_roll_back.py

The tools are ordinary file code, and a fixed list of calls stands in for a model. It all happens
in a temporary folder.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import wakeline
from wakeline.cli.app import app

FILES = {
    "app.py": 'TIMEOUT = 5\nprint("starting")\n',
    "old_notes.txt": "Ask about the timeout.\n",
    ".env": "API_TOKEN=not-in-git\n",
}


def edit(project: Path) -> str:
    @wakeline.tool(watch=project)
    def write_file(name: str, text: str) -> None:
        (project / name).write_text(text)

    @wakeline.tool(watch=project)
    def python(code: str) -> None:
        subprocess.run([sys.executable, "-c", code], cwd=project, check=True)

    @wakeline.tool(risk="critical")
    def open_ticket(title: str) -> None:
        wakeline.record_change(
            "api",
            "https://tracker.example/tickets/41",
            reversible="partial",
            rollback="close ticket 41",
            risk="critical",
            description=title,
            status=201,
        )

    with wakeline.agent("editor") as run:
        write_file("app.py", 'TIMEOUT = 30\nprint("starting")\n')
        write_file("CHANGES.md", "The timeout is now 30 seconds.\n")
        python("import os; os.remove('old_notes.txt'); os.remove('.env')")
        open_ticket("Review the new timeout")
    return run.id


def command(*arguments: str) -> None:
    print(f"\n$ wakeline {' '.join(arguments)}", flush=True)
    app(arguments, standalone_mode=False)  # the command line, in this process


def main() -> None:
    project = Path("project")
    project.mkdir()
    for name, text in FILES.items():
        (project / name).write_text(text)

    wakeline.instrument()
    wakeline.on("change.imminent", lambda event: print(f"About to run {event.data['tool']}"))
    run_id = edit(project)[:8]
    wakeline.shutdown()

    command("changes", run_id)
    command("changes", run_id, "--diff")
    command("changes", run_id, "--markdown")
    command("rollback", run_id, "--yes")
    command("verify")
    restored = {path.name: path.read_text() for path in project.iterdir()} == FILES
    print(f"\nThe project is as it was: {restored}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["WAKELINE_STORE"] = str(Path(folder, "wakeline.db"))
        os.environ["WAKELINE_DATA_DIR"] = str(Path(folder, "data"))
        main()
