"""However a process is started and however it ends, its spans arrive once."""

import signal
import subprocess
import sys
import textwrap

import pytest

import wakeline
from tests.store.support import start_python
from tests.support.receiver import HANG, GrpcReceiver, HttpReceiver

PRELUDE = """
import os, signal, sys, threading, time
import wakeline

def work(name):
    with wakeline.agent(name), wakeline.tool("step"):
        pass

def ready():
    print("ready", flush=True)
    for _ in range(600):  # Python sleeps through a signal that comes just as a sleep begins
        time.sleep(0.1)
"""


@pytest.fixture
def receiver():
    with HttpReceiver() as receiver:
        yield receiver


@pytest.fixture
def start(receiver, tmp_path, monkeypatch):
    monkeypatch.setenv("WAKELINE_STORE", str(tmp_path / "store.db"))

    def start(code, *arguments, endpoint=receiver.url, store=tmp_path / "store.db", **options):
        script = tmp_path / "program.py"
        script.write_text(PRELUDE + textwrap.dedent(code))
        # Python 3.12 warns of any fork in a process with threads.
        env = {"WAKELINE_METRICS": "false", "PYTHONWARNINGS": "ignore::DeprecationWarning"}
        return start_python(script, *arguments, store=store, endpoint=endpoint, env=env, **options)

    return start


def delivered(receiver):
    return [name.removeprefix("invoke_agent ") for name in receiver.names() if "agent" in name]


def completed():
    return sorted(run.agent for run in wakeline.list_runs(status="completed", limit=None))


def stop(child, how):
    assert child.stdout.readline() == "ready\n"
    child.send_signal(how)


@pytest.mark.parametrize("kind", [HttpReceiver, GrpcReceiver])
def test_a_normal_exit_delivers_even_what_exit_handlers_do(kind, start):
    code = """
        import atexit
        atexit.register(work, "last words")
        thread = threading.Thread(target=wakeline.instrument)
        thread.start()
        thread.join()
        work("off the main thread")
        sys.exit(3)
    """
    with kind() as receiver:
        start(code, endpoint=receiver.url).finish(3)
    assert delivered(receiver) == completed() == ["last words", "off the main thread"]


@pytest.mark.parametrize("kind", [HttpReceiver, GrpcReceiver])
def test_forked_children_deliver_their_own_spans_and_not_their_parents(kind, start):
    code = """
        wakeline.instrument()
        work("connected")
        assert wakeline.flush()
        work("queued")
        with wakeline.agent("open"):
            for number in range(3):
                if not os.fork():
                    for _ in range(20):  # more revisions than the parent will ever make
                        with wakeline.tool("step"):
                            wakeline.store.active.require().flush()
                    work(f"child {number}")
                    os._exit(0 if wakeline.flush() else 1)
            assert [os.wait()[1] for _ in range(3)] == [0, 0, 0]
            assert wakeline.list_runs(agent="open")[0].status == "running"
    """
    with kind() as receiver:
        start(code, endpoint=receiver.url).finish(quiet=kind is HttpReceiver)
    expected = ["child 0", "child 1", "child 2", "connected", "open", "queued"]
    assert delivered(receiver) == completed() == expected


def test_a_child_keeps_its_store_when_its_parent_leaves_first(start):
    code = """
        wakeline.instrument()
        work("parent")
        wakeline.flush()
        parent = os.getpid()
        if not os.fork():
            work("before")
            wakeline.flush()
            while os.getppid() == parent:
                time.sleep(0.01)
            work("after")
            os._exit(0 if wakeline.flush() else 1)
        time.sleep(0.3)
    """
    start(code, endpoint="").finish()
    assert completed() == ["after", "before", "parent"]


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_multiprocessing_workers_deliver_without_a_flush(method, start, receiver):
    code = """
        import multiprocessing
        wakeline.instrument()
        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            process = context.Process(target=work, args=["process"])
            process.start()
            with context.Pool(1) as pool:  # leaving the block terminates the workers
                pool.map(work, ["pool 1", "pool 2"])
            process.join()
    """
    start(code, method).finish()
    assert delivered(receiver) == completed() == ["pool 1", "pool 2", "process"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_delivers_and_then_has_its_usual_effect(how, start, receiver):
    code = """
        wakeline.instrument()
        work("a")
        ready()
    """
    child = start(code)
    stop(child, how)
    child.finish(-how, quiet=False)
    assert delivered(receiver) == completed() == ["a"]


@pytest.mark.parametrize(
    "held",
    [
        "wakeline.store.active.require().transaction()",
        "wakeline.pipeline.records.live[run.id].lock",
    ],
)
def test_sigterm_waits_for_code_that_holds_what_the_flush_needs(held, start, receiver):
    code = f"""
        wakeline.instrument()
        with wakeline.agent("interrupted") as run:
            work("a")
            with {held}:
                signal.raise_signal(signal.SIGTERM)
            time.sleep(60)
    """
    start(code).finish(-signal.SIGTERM)
    assert (delivered(receiver), completed()) == (["a", "interrupted"], ["a"])
    [root] = [span for span in receiver.spans() if not span.parent_span_id]
    assert root.status.code == root.status.STATUS_CODE_ERROR
    assert [run.reason for run in wakeline.list_runs(agent="interrupted")] == ["crashed"]


@pytest.mark.parametrize(
    "order", ["handle(); wakeline.instrument()", "wakeline.instrument(); handle()"]
)
def test_a_hosts_own_handler_stays_in_charge(order, start, receiver):
    code = f"""
        def handle():
            def handler(*details):
                if callable(previous):
                    previous(*details)
                work("on the way out")
                sys.exit(7)
            previous = signal.signal(signal.SIGTERM, handler)
        {order}
        ready()
    """
    child = start(code)
    stop(child, signal.SIGTERM)
    child.finish(7)
    assert delivered(receiver) == ["on the way out"]


def test_the_end_of_a_run_imports_no_other_library(tmp_path):
    """A fork during such an import would leave the child waiting for it."""
    program = f"""if True:
        import sys, wakeline
        wakeline.instrument(store={str(tmp_path / "runs.db")!r})
        with wakeline.agent("a"):
            pass
        assert "pydantic_core" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_shutdown_gives_the_signal_back():
    before = signal.getsignal(signal.SIGTERM)
    wakeline.instrument()
    wakeline.shutdown()
    assert signal.getsignal(signal.SIGTERM) is before


def test_a_serverless_handler_that_flushes_may_be_frozen(start, receiver):
    with start("wakeline.instrument(); work('a'); assert wakeline.flush(); ready()") as child:
        stop(child, signal.SIGSTOP)
        assert delivered(receiver) == completed() == ["a"]


def test_what_a_dead_collector_missed_goes_with_the_next_process(start, receiver):
    receiver.answer = HANG
    start("wakeline.instrument(); work('missed')").finish(quiet=False)
    receiver.answer = None
    start("wakeline.instrument()").finish()
    assert delivered(receiver) == ["missed"]


def test_without_a_store_the_exit_says_what_it_lost(start, receiver):
    receiver.answer = 503
    child = start("wakeline.instrument(); work('a')", store="off")
    child.finish(quiet=False)
    assert "dropping spans" in child.errors


def test_a_crashed_run_keeps_its_record_and_can_be_continued(start):
    code = """
        wakeline.instrument()
        with wakeline.context(run_id="job"), wakeline.agent("a"):
            with wakeline.tool("first"):
                pass
            wakeline.checkpoint({"done": 1})
            wakeline.flush()
            ready()
    """
    with start(code, endpoint="") as child:
        stop(child, signal.SIGSTOP)
        assert wakeline.inspect("job").run.status == "running"
        refused = pytest.raises(wakeline.InvalidTransition, match="another process")
        with refused, wakeline.context(run_id="job"), wakeline.agent("a"):
            pass
    crashed = wakeline.inspect("job")
    assert (crashed.run.status, crashed.run.reason) == ("failed", "crashed")
    assert [execution.name for execution in crashed.executions] == ["first"]
    assert wakeline.agent_stats("a").success_rate == 0

    with wakeline.context(run_id="job"), wakeline.agent("a") as run:
        assert run.latest_checkpoint.state == {"done": 1}
    assert wakeline.inspect("job").run.status == "completed"


@pytest.mark.parametrize("patience", [30, 0], ids=["it is waited for", "it began too late"])
def test_a_child_can_use_a_module_that_another_thread_was_importing(patience, start):
    code = f"""
        import importlib.machinery, sys, time
        from wakeline._runtime import forks
        forks.MAX_WAIT, parent = {patience}, os.getpid()
        began, forked = threading.Event(), threading.Event()
        get_code = importlib.machinery.SourceFileLoader.get_code

        def slowly(loader, name):
            if name == "wakeline.reports.search" and os.getpid() == parent:
                began.set()
                forked.wait(0.2 if forks.MAX_WAIT else 30)
            return get_code(loader, name)

        importlib.machinery.SourceFileLoader.get_code = slowly
        threading.Thread(target=lambda: wakeline.list_runs).start()
        began.wait()
        if not os.fork():
            signal.alarm(20)
            loaded = "wakeline.reports.search" in sys.modules
            print(loaded, wakeline.list_runs(), flush=True)
            os._exit(0)
        forked.set()
        os.wait()
    """
    assert start(code).finish(quiet=False) == f"{bool(patience)} []\n"
