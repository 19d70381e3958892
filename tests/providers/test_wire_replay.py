"""The recorded exchanges, sent with no provider's client."""

import json

import pytest

from tests.providers.apis import only
from tests.providers.test_replay import EXCHANGES, FILES, replay
from tests.support.providers import http_of

pytestmark = pytest.mark.skipif(not EXCHANGES.is_dir(), reason=f"{EXCHANGES} is absent")


@pytest.mark.parametrize("name", [name for name in FILES if name != "bedrock-converse"])
def test_every_recorded_exchange_is_the_same_with_bare_httpx(name, traced):
    def bare(connect, row):
        client = connect("http_client", http=http_of("openai"))
        with client.stream("POST", row["url"], json=row["request"]) as response:
            return list(response.iter_lines())

    def bills(send):
        for _ in replay(rows, send):
            attributes = only(traced)
            traced.spans.clear()
            billed = ("gen_ai.usage.", "wakeline.cost")
            yield {key: value for key, value in attributes.items() if key.startswith(billed)}

    lines = (EXCHANGES / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    rows = [json.loads(line) for line in lines]
    expected = list(bills(FILES[name][0]))
    for row, own, seen in zip(rows, expected, bills(bare), strict=True):
        assert seen == own, row["id"]
    assert sum(map(bool, expected)) > len(rows) / 2
