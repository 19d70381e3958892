"""Search, costs, failures and named scores on a real PostgreSQL server."""

import pytest

from tests.evaluation import conftest, test_compare_cases, test_marker, test_named_scores
from tests.reading import test_costs, test_search


@pytest.fixture(autouse=True)
def store(isolated, postgres_url, monkeypatch):
    monkeypatch.setenv("WAKELINE_STORE", postgres_url)


three, run = test_search.three, conftest.run
test_filters = test_search.test_each_filter_and_order
test_text = test_search.test_text_is_plain_text_in_names_errors_and_content
test_pages = test_search.test_all_runs_come_once_across_pages
test_polling = test_search.test_a_job_that_polls_by_stored_end_misses_no_run
test_failures = test_search.test_failures_are_grouped_by_cause
test_groupings = test_costs.test_any_grouping_adds_up_to_the_billed_calls
test_zones = test_costs.test_days_and_months_are_in_the_stated_zone
test_no_spans = test_costs.test_a_run_whose_spans_were_not_stored_is_not_free
test_scores = test_named_scores.test_the_last_score_of_a_name_stands_and_shows_in_statistics
test_missing = test_compare_cases.test_each_missing_case_has_its_own_cause
test_skips = test_marker.test_a_skip_is_a_missing_case_and_a_failed_teardown_a_failure
