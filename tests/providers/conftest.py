import pytest


@pytest.fixture(autouse=True)
def no_cloud_look_ups(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def traced(wakeline_capture):
    """Traces alone, which is all that most of these tests read."""
    wakeline_capture.instrument(store=False, metrics=False)
    return wakeline_capture


@pytest.fixture
def with_content(wakeline_capture):
    wakeline_capture.instrument(store=False, metrics=False, capture_content=True)
    return wakeline_capture
