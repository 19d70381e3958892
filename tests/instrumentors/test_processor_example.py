import os
import subprocess
import sys
from pathlib import Path

import wakeline
from tests.support import offline
from tests.support.commands import scripted_model

ROOT = Path(__file__).parents[2]


def test_an_agent_that_only_openinference_traces_is_scored():
    example = ROOT / "examples" / "score_another_instrumentor.py"
    with scripted_model() as url:
        local = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none", "PYTHONPATH": str(ROOT)}
        said = subprocess.check_output(
            [sys.executable, "-m", offline.__name__, example], env=os.environ | local, text=True
        )
    print(said)
    [run] = wakeline.list_runs()
    assert (run.agent, run.model_calls, run.tool_calls) == ("support", 1, 1)
    assert run.cost > 0
    assert f"risk {run.risk.score:.2f}, trust {run.trust.score:.2f}" in said
