import pytest

import wakeline
from tests.support import internals
from wakeline.testing import Capture


@pytest.fixture(autouse=True)
def no_cloud_look_ups(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def always_quick_collections(quick_collections):
    """Many of these tests collect a dropped stream."""


@pytest.fixture
def traced():
    """Like `wakeline_capture`, without the store, which would be most of each test's time."""
    capture = Capture(store=False)
    capture.instrument(metrics=False)
    wakeline.on_any(capture.events.append)
    stop = internals.watch_spans(capture.spans.append)
    yield capture
    stop()


@pytest.fixture
def with_content(traced):
    wakeline.instrument(capture_content=True)
    return traced
