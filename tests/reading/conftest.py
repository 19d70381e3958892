import openai
import pytest

from tests.support.commands import scripted_model


@pytest.fixture
def client():
    """The real client, on a model that is busy at its second request."""
    with scripted_model(busy={2}) as url, openai.OpenAI(base_url=url, api_key="none") as client:
        yield client
