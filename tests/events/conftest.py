import openai
import pytest

from tests.support.commands import scripted_model


@pytest.fixture(scope="session")
def model_url():
    with scripted_model() as url:
        yield url


@pytest.fixture(scope="session")
def client(model_url):
    with openai.OpenAI(base_url=model_url, api_key="none") as client:
        yield client
