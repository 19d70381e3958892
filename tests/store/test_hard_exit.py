"""A process that leaves by `os._exit`, as the forked workers of job queues do."""

import os

import wakeline
from tests.store.support import start_python


def test_what_was_queued_is_written_and_the_status_kept(tmp_path):
    code = """
        import os, wakeline
        wakeline.instrument(integrations=[])
        if pid := os.fork():
            os._exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        with wakeline.agent("job"), wakeline.tool("step"):
            pass
        os._exit(7)
    """
    start_python(code, store=tmp_path / "s.db").finish(7)
    wakeline.instrument(store=tmp_path / "s.db")
    assert [(span.name, span.status) for span in wakeline.get_trace("last").spans] == [
        ("job", "completed"),
        ("step", "completed"),
    ]


def test_writing_that_hangs_does_not_keep_the_process(tmp_path):
    code = """
        import os, threading, wakeline
        from wakeline._runtime import exits, hard_exit
        wakeline.instrument(integrations=[])
        wakeline.agent("job")(lambda: None)()
        hard_exit.MAX_WAIT = 0.1
        exits.hooks.append(threading.Event().wait)
        os._exit(3)
    """
    start_python(code, store=tmp_path / "s.db").finish(3)


def test_shutdown_puts_the_original_back():
    original = os._exit
    wakeline.instrument(integrations=[])
    assert os._exit is not original
    wakeline.shutdown()
    assert os._exit is original
