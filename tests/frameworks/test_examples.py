"""Each example runs as a script, on the demo's scripted model."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import wakeline
from tests.frameworks.installed import belongs_here
from tests.support import offline
from tests.support.commands import scripted_model

ROOT = Path(__file__).parents[2]
EXAMPLES = {path.stem: path for path in sorted(ROOT.glob("examples/frameworks/*.py"))}
ENDS_WELL_AS = {"strands_agent": "failed"}  # it shows a budget running out


@pytest.mark.parametrize("name", list(filter(belongs_here, EXAMPLES)))
def test_the_example_runs(name):
    with scripted_model() as url:
        local = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none", "PYTHONPATH": str(ROOT)}
        done = subprocess.run(
            [sys.executable, "-m", offline.__name__, EXAMPLES[name]],
            env=os.environ | local,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=110,
        )
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert "wakeline" not in done.stderr
    (run,) = wakeline.list_runs(children=False)
    assert run.status == ENDS_WELL_AS.get(name, "completed")
    assert run.tool_calls > 0
    assert not run.cost_is_partial
    assert run.id in done.stdout
