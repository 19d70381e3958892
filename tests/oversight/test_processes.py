import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import wakeline

AGENT = """
    import os, sys, time, wakeline

    run_id, wait, mode = sys.argv[1], float(sys.argv[2]), sys.argv[3]
    wakeline.on("approval.requested", lambda event: print("asked"))

    @wakeline.tool(approval=wakeline.Approval(wait=wait))
    def send(to: str) -> str:
        with open("sent", "a") as file:
            file.write(to)
        if mode == "die inside":
            os._exit(9)
        if mode == "hold":
            print("holding")
            input()
        return to

    @wakeline.agent
    def mailer():
        return send("a") + send("b")

    if mode == "hold":
        input()
    try:
        with wakeline.context(run_id=run_id):
            print(mailer())
    except wakeline.WakelineError as error:
        print(type(error).__name__)
"""


def last_line(process):
    return process.communicate()[0].splitlines()[-1]


def approve_pending():
    (request,) = wakeline.inspect("job").pending_approvals
    wakeline.approve(request.id)
    return request


def test_a_run_killed_while_blocked_is_continued_and_each_tool_runs_once(program):
    start = program(AGENT)
    waiting = start("job", "60", "plain")
    assert waiting.stdout.readline() == "asked\n"
    assert last_line(start("job", "0", "plain")) == "InvalidTransition"
    waiting.kill()
    waiting.wait()
    assert wakeline.inspect("job").run.status == "blocked"

    approve_pending()
    assert last_line(start("job", "0", "plain")) == "ApprovalRequired"
    approve_pending()
    assert last_line(start("job", "0", "plain")) == "ab"
    assert Path("sent").read_text() == "ab"


def test_dying_inside_the_call_needs_a_new_approval(program):
    start = program(AGENT)
    dying = start("job", "60", "die inside")
    dying.stdout.readline()
    approve_pending()
    assert dying.wait() == 9
    assert last_line(start("job", "0", "plain")) == "ApprovalRequired"
    assert "may already have taken effect" in approve_pending().reason
    assert Path("sent").read_text() == "a"


def test_of_two_processes_that_continue_one_wins(program):
    start = program(AGENT)
    last_line(start("job", "0", "plain"))
    approve_pending()
    rivals = [start("job", "0", "hold") for _ in range(2)]
    for rival in rivals:
        print(file=rival.stdin, flush=True)
    assert sorted(rival.stdout.readline() for rival in rivals) == [
        "InvalidTransition\n",
        "holding\n",
    ]
    assert Path("sent").read_text() == "a"


@pytest.mark.parametrize(
    ("act", "error", "status"),
    [(wakeline.pause, "RunPaused", "paused"), (wakeline.abort, "RunAborted", "aborted")],
)
def test_another_process_stops_a_run_at_its_next_gate(program, act, error, status):
    looping = program("""
        import wakeline
        wakeline.instrument()
        try:
            with wakeline.agent("outer") as run, wakeline.agent("inner"):
                wakeline.flush()
                print(run.id)
                input()
                with wakeline.tool("step"):
                    print("ran")
        except wakeline.RunStopped as stop:
            print(type(stop).__name__)
    """)()
    run_id = looping.stdout.readline().strip()
    act(run_id)
    time.sleep(1)  # the promise
    assert looping.communicate("\n")[0] == f"{error}\n"
    state = wakeline.inspect(run_id)
    assert [run.status for run in (state.run, *state.children)] == [status] * 2


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("typed", "printed"), [(b"Y\n", "sent"), (b"\n", "denied")])
def test_wakeline_run_asks_on_the_terminal(typed, printed):
    Path("script.py").write_text(
        "import wakeline\n"
        "try: print(wakeline.tool('send', approval=True)(lambda to: 'sent')('x'))\n"
        "except wakeline.ApprovalDenied: print('denied')\n"
    )
    person, terminal = os.openpty()
    os.write(person, typed)
    command = [sys.executable, "-m", "wakeline", "run", "-q", "script.py"]
    done = subprocess.run(
        command, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE, text=True
    )
    os.close(terminal)
    screen = os.read(person, 65536).decode()
    os.close(person)
    assert done.stdout == f"{printed}\n"
    assert 'wants to call send(to="x")' in screen


def test_wakeline_run_continues_a_script_that_names_no_run():
    Path("script.py").write_text(
        "import wakeline\n"
        "send = wakeline.tool('send', approval=True)(lambda to: 'sent')\n"
        "print(wakeline.agent('mailer')(lambda: send('x'))())\n"
    )

    def run(*options):
        command = [sys.executable, "-m", "wakeline", "run", *options, "script.py"]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    assert "ApprovalRequired" in run().stderr
    blocked = wakeline.inspect("last")
    wakeline.approve(blocked.pending_approvals[0].id)
    assert run("--continue", blocked.run.id[:8]).stdout == "sent\n"
    assert [(each.id, each.status) for each in wakeline.list_runs()] == [
        (blocked.run.id, "completed")
    ]
