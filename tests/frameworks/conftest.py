import gc
import importlib
import logging
from pathlib import Path

import pytest

from tests.frameworks.installed import belongs_here
from tests.support import offline

offline.switch_off()

FOLDER = Path(__file__).parent
DRIVERS = sorted(path.stem for path in FOLDER.glob("drivers/*.py") if belongs_here(path.stem))
FOR_EVERY_FRAMEWORK = (
    "test_conformance",
    "test_corrected_calls",
    "test_declared_gates",
    "test_examples",
    "test_gates",
    "test_stops",
)
collect_ignore = [
    path.name
    for path in FOLDER.glob("test_*.py")
    if path.stem not in FOR_EVERY_FRAMEWORK and not belongs_here(path.stem)
]


@pytest.fixture(autouse=True, scope="module")
def _spare_the_collector():
    """With every framework loaded, each full pass over their objects would take seconds."""
    gc.freeze()


@pytest.fixture(params=DRIVERS)
def driver(request):
    """Each module in drivers/. reference.py says what one must have."""
    return importlib.import_module(f"tests.frameworks.drivers.{request.param}")


@pytest.fixture(autouse=True)
def stays_local_and_quiet(caplog, monkeypatch, tmp_path):
    """Fails on a refused socket, and when OpenTelemetry complains, as of a lost context."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))  # CrewAI keeps its tasks' outputs there
    offline.refused.clear()
    yield
    assert not offline.refused
    complaints = [
        record.getMessage()
        for record in caplog.get_records("call")
        if record.name.startswith("opentelemetry") and record.levelno >= logging.WARNING
    ]
    assert not complaints
