"""PostgreSQL too tells a tool server's calls from those outside any run."""

import pytest

import wakeline
from tests.reading import test_other_processes as on_sqlite


@pytest.mark.parametrize("server_pays", [False, True])
def test_they_are_listed_once(target, server_pays):
    wakeline.instrument()
    on_sqlite.test_a_tool_servers_calls_and_each_dollar_are_listed_once(server_pays)
