import gc
import os
import re
import signal
import time

import pytest
from hypothesis import HealthCheck, settings

import wakeline
from wakeline._runtime import faults
from wakeline.calls import policies
from wakeline.events import bus

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# They change how spans are sent.
NETWORK_SETTINGS = re.compile(r"(REQUESTS|CURL)_CA_BUNDLE|NETRC|(?i:(https?|all)_proxy)")

# A shell's `&` ignores Ctrl-C, and the processes that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def within_one_period():
    """A test of a limit or of a day's costs must not run across the end of an hour, in any zone."""
    if (left := -time.time() % 1800) < 15:
        time.sleep(left + 0.1)


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, tmp_path_factory, monkeypatch):
    """Each test starts in an empty folder with nothing set up, and fails on a contained error."""
    for name in [name for name in os.environ if name.startswith(("WAKELINE_", "OTEL_"))]:
        monkeypatch.delenv(name)
    if request.path.parent.name != "package":  # which installs, and may need these for that
        for name in list(filter(NETWORK_SETTINGS.fullmatch, os.environ)):
            monkeypatch.delenv(name)
    monkeypatch.setenv("WAKELINE_DATA_DIR", str(tmp_path_factory.mktemp("data")))
    monkeypatch.chdir(tmp_path)
    faults.forget()
    restore_policies = policies.saved()
    yield
    restore_policies()
    wakeline.shutdown()
    for subscription in bus.everyone():
        subscription.cancel()
    if faults.contained_errors and not request.node.get_closest_marker("contained_errors"):
        doing, error = faults.contained_errors[0]
        raise AssertionError(f"wakeline contained an error while {doing}") from error


@pytest.fixture
def quick_collections():
    """With the clients' millions of objects set aside, `gc.collect()` takes no time."""
    gc.freeze()
    yield
    gc.unfreeze()
