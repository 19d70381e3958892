"""Real servers on free loopback ports. tests/stack/rig/install.sh installs them.

Each starts on first use and serves the whole session, so tests keep apart by `service` name or
by database. A test that stops a server starts it again before it ends.
"""

import os
import shutil
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.stack.rig.backends import Collector, Jaeger, Prometheus, TraceSink
from tests.stack.rig.model import ModelServer
from tests.stack.rig.postgres import Postgres


@pytest.fixture
def service():
    """A service name that no other test uses."""
    return f"service-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def model_server(tmp_path_factory):
    with ModelServer(tmp_path_factory.mktemp("model")) as server:
        yield server


@pytest.fixture(scope="session")
def jaeger(tmp_path_factory):
    with Jaeger(tmp_path_factory.mktemp("jaeger")) as server:
        yield server


@pytest.fixture(scope="session")
def prometheus(tmp_path_factory):
    with Prometheus(tmp_path_factory.mktemp("prometheus")) as server:
        yield server


@pytest.fixture(scope="session")
def trace_sink():
    with TraceSink() as sink:
        yield sink


@pytest.fixture(scope="session")
def collector(tmp_path_factory, jaeger, trace_sink, prometheus):
    """The default pipeline, feeding `jaeger`, `trace_sink` and `prometheus`."""
    with Collector(
        tmp_path_factory.mktemp("collector"),
        jaeger=jaeger,
        tempo=trace_sink,
        prometheus=prometheus,
        own_metrics=prometheus.scraped_address,
    ) as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    # Not under pytest's own folder, which the server's user may not enter.
    with tempfile.TemporaryDirectory() as folder, Postgres(Path(folder)) as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """A new, empty database."""
    postgres.start()
    return postgres.new_database()


@pytest.fixture
def chromium(tmp_path):
    """The command for a headless Chromium that asks nothing of the network. Its path is first."""
    path = shutil.which("chromium")
    assert path, "chromium is missing: run tests/stack/rig/install.sh"
    return [
        path,
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        f"--user-data-dir={tmp_path / 'chromium'}",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
