import pytest

import wakeline


@pytest.fixture
def run():
    """Makes one stored run of `solver`, and returns its id."""
    wakeline.instrument()

    def run(case="a", version="main", passed=None, ends=None, **scores):
        try:
            with wakeline.context(case=case, version=version), wakeline.agent("solver") as made:
                if ends == "failed":
                    raise KeyError
                if ends == "blocked":
                    wakeline.tool("refund", approval=True)(len)("")
        except (KeyError, wakeline.ApprovalRequired):
            pass
        if passed is not None:
            wakeline.record_outcome(made.id, passed)
        for name, value in scores.items():
            wakeline.score(made.id, name, value, higher_is_better=name != "toxicity")
        return made.id

    return run
