import pytest

import wakeline


@pytest.fixture(autouse=True)
def store(isolated, tmp_path):
    path = tmp_path / "scores.db"
    wakeline.instrument(store=path, prices={"m": {"input": 1.0, "output": 1.0}})
    return path
