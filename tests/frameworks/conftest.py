import gc
import importlib
import logging
from pathlib import Path

import pytest

from tests.support import offline

offline.switch_off()

DRIVERS = sorted(path.stem for path in Path(__file__).with_name("drivers").glob("*.py"))


@pytest.fixture(autouse=True, scope="module")
def _spare_the_collector():
    """With every framework loaded, each full pass over their objects would take seconds."""
    gc.freeze()


@pytest.fixture(params=DRIVERS)
def driver(request):
    """Each module in drivers/. reference.py says what one must have."""
    return importlib.import_module(f"tests.frameworks.drivers.{request.param}")


@pytest.fixture(autouse=True)
def stays_local_and_quiet(caplog):
    """Fails on a refused socket, and when OpenTelemetry complains, as of a lost context."""
    offline.refused.clear()
    yield
    assert not offline.refused
    complaints = [
        record.getMessage()
        for record in caplog.get_records("call")
        if record.name.startswith("opentelemetry") and record.levelno >= logging.WARNING
    ]
    assert not complaints
