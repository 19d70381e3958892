"""Real workers of RQ and Celery, on a real Valkey server."""

import socket
import sys
from pathlib import Path

import pytest

import wakeline
from tests.stack.rig.process import Server, eventually, free_address, installed, port_of
from tests.support.receiver import HttpReceiver

celery = pytest.importorskip("celery")
redis = pytest.importorskip("redis")
rq = pytest.importorskip("rq")

ENDINGS = {
    "returns": ("completed", None),
    "raises": ("failed", "ValueError"),
    "killed": ("failed", "crashed"),
}


class Valkey(Server):
    def __init__(self, folder):
        self._port = port_of(free_address())
        self.url = f"redis://127.0.0.1:{self._port}/0"
        options = ["--bind", "127.0.0.1", "--port", self._port, "--save", ""]
        super().__init__(folder, [installed("bin/valkey-server"), *options])

    def is_ready(self):
        socket.create_connection(("127.0.0.1", int(self._port))).close()
        return True


class Worker(Server):
    def is_ready(self):
        return True  # its jobs wait in the queue


def by_rq(broker, *job):
    with redis.Redis.from_url(broker) as connection:
        rq.Queue(connection=connection).enqueue("jobs.answer", *job)


def by_celery(broker, *job):
    with celery.Celery(broker=broker) as app:
        app.send_task("answer", job)


RQ = "from rq.cli import main; main()"
WORKERS = {
    # Each job's own process imports wakeline.
    "rq": (by_rq, ["-c", RQ, "worker"]),
    "rq-preloaded": (by_rq, ["-c", f"import jobs; {RQ}", "worker"]),
    "celery": (
        by_celery,
        [
            *("-m", "celery", "-A", "jobs", "worker", "--pool=prefork", "--concurrency=1"),
            *("--max-tasks-per-child=1", "--without-mingle", "--without-gossip"),
        ],
    ),
}


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
@pytest.mark.parametrize("worker", WORKERS)
def test_a_job_ends_as_it_did_and_keeps_its_spans(worker, database, request, tmp_path):
    send, arguments = WORKERS[worker]
    store = request.getfixturevalue("postgres_url") if database == "postgres" else tmp_path / "s.db"
    wakeline.instrument(store=store, integrations=[])
    with Valkey(tmp_path) as broker, HttpReceiver() as collector:
        with wakeline.context(labels={"tenant": "acme"}), wakeline.agent("web") as parent:
            for ending in ENDINGS:
                send(broker.url, parent.id, ending)
        env = {
            "BROKER": broker.url,
            "RQ_REDIS_URL": broker.url,
            "PYTHONPATH": str(Path(__file__).parent),
            "WAKELINE_STORE": str(store),
            "WAKELINE_ENDPOINT": collector.url,
        }
        with Worker(tmp_path, [sys.executable, *arguments], env=env):
            eventually(lambda: wakeline.list_runs(agent="killed", status="failed"))
    jobs = wakeline.inspect(parent.id).children
    assert {job.agent: (job.status, job.reason) for job in jobs} == ENDINGS
    for job in jobs:
        assert [call.name for call in wakeline.inspect(job.id).executions] == ["m", "look_up"]
        assert job.cost == pytest.approx(0.01)
    assert len(collector.names()) == 3 + 3 + 2
