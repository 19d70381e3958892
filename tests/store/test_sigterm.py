"""SIGTERM ends a process whose main thread cannot run a Python handler."""

import signal
import sys
import textwrap

import pytest

from tests.store import test_processes
from tests.store.test_processes import completed, delivered

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's sigaction")
receiver, start = test_processes.receiver, test_processes.start

ENDLESS_QUERY = """
import sqlite3
def query(began):
    connection = sqlite3.connect(":memory:")
    connection.create_function("began", 0, lambda: began() or 1)
    connection.execute(
        "with recursive n(i) as (select began() union all select i + 1 from n)"
        " select count(*) from n"
    )
"""


def test_it_delivers_and_ends_a_process_that_is_in_native_code(start, receiver):
    code = ENDLESS_QUERY + textwrap.dedent("""
        wakeline.instrument()
        with wakeline.agent("stuck"):
            work("a")
            query(threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM)).start)
    """)
    start(code).finish(-signal.SIGTERM)
    assert (delivered(receiver), completed()) == (["a", "stuck"], ["a"])


@pytest.mark.parametrize(
    ("busy", "runs"),
    [
        ("work('b'); query(began.set)", ["a", "b"]),
        ("began.set(); sum(itertools.repeat(0))", ["a"]),  # it keeps the GIL
    ],
)
def test_terminate_ends_a_forked_worker_that_is_in_native_code(busy, runs, start, receiver):
    code = ENDLESS_QUERY + textwrap.dedent(f"""
        import itertools, multiprocessing
        wakeline.instrument()
        work("a")
        fork = multiprocessing.get_context("fork")
        began = fork.Event()
        def busy():
            {busy}
        worker = fork.Process(target=busy)
        worker.start()
        began.wait()
        worker.join(0.2)
        worker.terminate()
        worker.join(15)
        status = worker.exitcode
        worker.kill()
        assert status == -signal.SIGTERM
    """)
    start(code).finish()
    assert sorted(delivered(receiver)) == completed() == runs


def test_a_process_that_is_forked_while_this_one_ends_does_not_outlive_it(start):
    code = """
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        class Respawning(InMemorySpanExporter):
            def shutdown(self):
                if not os.fork():
                    os._exit(0)
                print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
        wakeline.instrument()
        processor = wakeline.SpanProcessor(Respawning())
        work("a")
        signal.raise_signal(signal.SIGTERM)
    """
    assert int(start(code).finish(-signal.SIGTERM, quiet=False)) == -signal.SIGTERM
