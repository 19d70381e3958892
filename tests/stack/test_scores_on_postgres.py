"""Scores and statistics on a real PostgreSQL server."""

import pytest

import wakeline
from tests.scores import test_commands, test_compare, test_risk, test_statistics, test_trust
from tests.scores.agents import run, search, trust
from tests.stack.rig.process import eventually


@pytest.fixture(autouse=True)
def store(isolated, postgres_url):
    wakeline.instrument(store=postgres_url, prices={"m": {"input": 1.0, "output": 1.0}})
    return postgres_url


# Between them, these run every query.
cli = test_commands.cli
test_report = test_commands.test_report_writes_one_page_in_which_names_stay_text
test_top_and_stats = test_commands.test_top_and_stats
test_phases = test_commands.test_stats_of_a_workflow_lists_its_phases
test_comparison = test_compare.test_success_decides_and_says_by_how_much
test_shared_history = test_risk.test_another_process_carries_on_a_runs_risk_and_shares_its_history
test_agent_stats = test_statistics.test_agent_stats
test_plain_python = test_statistics.test_the_database_agrees_with_plain_python
test_recursion = test_statistics.test_an_agent_inside_itself_is_not_charged_twice
test_parents = test_statistics.test_a_line_of_parents_may_be_long_broken_or_a_ring
test_ranking = test_statistics.test_one_lucky_run_does_not_outrank_99_of_100
test_outcomes = test_trust.test_an_outcome_replaces_a_runs_evidence_and_the_last_one_stands
test_cleanup = test_trust.test_trust_survives_cleanup
test_crashes = test_trust.test_what_other_processes_learn_arrives_crashes_included
TestUntilTrust = test_trust.TestUntilTrust


def test_runs_during_an_outage_are_scored_and_count_afterwards(postgres):
    run(search, case="before")
    wakeline.flush()
    postgres.stop()
    try:
        for case in "abc":
            run(search, case=case)
    finally:
        postgres.start()
    eventually(lambda: wakeline.flush(5))
    assert trust().evidence == pytest.approx(1 + 0.98 + 0.98**2 + 0.98**3)
