import pytest

from tests.fleet.across_services import *  # noqa: F403


@pytest.fixture
def target(tmp_path, monkeypatch):
    monkeypatch.setenv("WAKELINE_STORE", path := str(tmp_path / "store.db"))
    return path
