"""The contract on a real PostgreSQL server, and what is particular to one."""

import pytest

from tests.store.contract import Contract


@pytest.fixture
def target(postgres_url):
    return postgres_url


class TestContract(Contract):
    pass
