import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built through the source distribution."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([ROOT / ".venvs/uv/bin/uv", "build", "--out-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))
