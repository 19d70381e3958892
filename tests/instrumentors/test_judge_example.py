import runpy
from pathlib import Path

import wakeline


def test_a_judges_score_decides_between_versions(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "score_with_a_judge.py")
    assert capsys.readouterr().out.startswith("worse\nsimilarity went from 1 to 0.1")
    assert wakeline.agent_stats("atlas").scores["similarity"].count == 16
