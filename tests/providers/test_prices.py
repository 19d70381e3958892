import decimal
import itertools
import random
import subprocess
import sys
from datetime import datetime
from unittest.mock import Mock

import genai_prices
import pytest
from genai_prices import data_snapshot, types

import wakeline
from wakeline.pricing import list_prices
from wakeline.pricing.charges import PriceExtra
from wakeline.pricing.prices import PriceBook
from wakeline.schema.rows import Tokens

LISTED = PriceBook()
MILLION = Tokens(1_000_000, 0)
UNITS = ("input", "output", "cache_read", "cache_write", "output_reasoning")


def exact_names(clause):
    if isinstance(clause, types.ClauseOr):
        return [name for inner in clause.or_ for name in exact_names(inner)]
    kinds = ("equals", "starts_with", "contains", "ends_with")
    return [name for kind in kinds if (name := getattr(clause, kind, None))]


def test_every_listed_model_costs_what_the_library_says():
    chance, checked = random.Random(1), 0
    for provider in data_snapshot.get_snapshot().providers:
        for model in provider.models:
            for name in exact_names(model.match)[:1]:
                sent, written = (
                    chance.choice([900, 200_000, 200_001, 900_000]),
                    chance.randrange(9999),
                )
                cache = [chance.choice([None, 0, sent // 3]) for _ in range(2)]
                tokens = Tokens(sent, written, *cache, chance.choice([None, written // 2]))
                usage = {f"{unit}_tokens": n for unit, n in zip(UNITS, tokens, strict=True)}
                expected = genai_prices.calc_price(usage, name, provider_id=provider.id).total_price
                assert LISTED.cost(provider.id, name, tokens) == float(expected), (
                    provider.id,
                    name,
                )
                checked += 1
    assert checked > 2000


def test_other_units_and_tiers_are_the_librarys_too():
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    usage["prompt_tokens_details"] = {"audio_tokens": 600}
    for model, context in ("gpt-audio", None), ("gpt-5", {"service_tier": "flex"}):
        body = {"model": model, "usage": usage}
        read = genai_prices.extract_usage(body, provider_id="openai", api_flavor="chat")
        cost = LISTED.cost(
            "openai", model, Tokens(1000, 100), PriceExtra(None, "chat", usage, context)
        )
        assert cost == float(read.calc_price(price_context=context).total_price)
        assert cost != LISTED.cost("openai", model, Tokens(1000, 100))


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("openai", "GPT-4o-2024-08-06"),
        ("openai", "gpt-5-nano-2025-08-07"),
        ("openai", "ft:gpt-4o-2024-08-06:acme::a1b2"),
        ("azure.ai.openai", "gpt-4o"),
        ("anthropic", "claude-opus-4-1-20250805"),
        ("anthropic", "claude-sonnet-4-20250514"),
        ("anthropic", "claude-3-5-haiku-latest"),
        ("aws.bedrock", "eu.anthropic.claude-sonnet-4-5-20250929-v1:0"),
        ("aws.bedrock", "arn:aws:bedrock:us-east-1:1:inference-profile/us.amazon.nova-pro-v1:0"),
        ("gcp.vertex_ai", "claude-opus-4@20250514"),
        ("gcp.gen_ai", "models/gemini-2.5-flash-lite-preview-09-2025"),
        ("x_ai", "grok-3"),
        ("strands-agents", "gpt-4o"),
        (None, "mistral-small-latest"),
    ],
)
def test_aliases_resolve(provider, model):
    assert LISTED.cost(provider, model, MILLION) > 0


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("anthropic", "claude-opus-4-10"),
        ("anthropic", "claude-haiku-4-5-turbo"),
        ("anthropic", "claude-haiku-4-55-20270101"),
        ("openai", "gpt-5-nano-pro"),
        ("aws.bedrock", "us.amazon.nova-pro-max-v1:0"),
    ],
)
def test_a_new_name_does_not_get_its_neighbours_price(provider, model):
    assert genai_prices.calc_price({"input_tokens": 1}, model, provider_id=provider).total_price
    assert LISTED.cost(provider, model, MILLION) is None


def test_a_price_follows_the_hour_and_the_date(monkeypatch):
    usage, found = {"input_tokens": 1000, "output_tokens": 1000}, set()
    for day, hour in itertools.product(("2025-03-01", "2026-12-01"), (2, 12, 20)):
        now = datetime.fromisoformat(f"{day}T{hour:02}:00Z")
        monkeypatch.setattr(list_prices, "datetime", Mock(now=Mock(return_value=now)))
        for provider, model in ("deepseek", "deepseek-chat"), ("openai", "o3"):
            expected = genai_prices.calc_price(
                usage, model, provider_id=provider, genai_request_timestamp=now
            )
            found.add(cost := LISTED.cost(provider, model, Tokens(1000, 1000)))
            assert cost == float(expected.total_price)
    assert len(found) >= 4


def test_unknown_is_not_zero():
    assert LISTED.cost("azure.ai.openai", "my-deployment", MILLION) is None
    assert LISTED.cost("vllm", "mistral-small-latest", MILLION) is None
    assert LISTED.cost("openai", "gpt-4o", Tokens()) is None
    assert LISTED.cost("openai", "gpt-4o", Tokens(10, 0, cache_read=20)) is None


def test_the_hosts_decimal_context_does_not_round_a_cost():
    with decimal.localcontext(prec=2):
        assert LISTED.cost("openai", "gpt-4o", Tokens(12_345, 0)) == 0.0308625


def test_own_prices_come_first():
    free, dear = {"input": 0, "output": 0}, {"input": 7, "output": 7}
    book = PriceBook({" GPT-4o ": dear, "gpt-4o-2024-11-20": free, "deployment": dear})
    assert book.cost("openai", "gpt-4o-2024-08-06", Tokens(1_000_000, 0, 500_000)) == 7
    assert book.cost("openai", "gpt-4o-2024-11-20", MILLION) == 0
    assert book.cost("openai", "gpt-4o-mini", MILLION) == 0.15
    assert book.cost("azure.ai.openai", "gpt-4o-mini", MILLION, requested="deployment") == 7


@pytest.mark.parametrize(
    ("prices", "named"),
    [
        (["gpt-4o"], "must look like"),
        ({"": {"input": 1, "output": 1}}, "model's name"),
        ({"m": 1}, "'input' and 'output'"),
        ({"m": {"input": 1}}, "'input' and 'output'"),
        ({"m": {"input": 1, "output": 1, "cached": 1}}, "cache_read"),
        ({"m": {"input": -1, "output": 1}}, r"prices\['m'\]\['input'\]"),
        ({"m": {"input": 1, "output": float("nan")}}, r"\['output'\]"),
    ],
)
def test_wrong_prices_are_refused_at_once(prices, named):
    with pytest.raises(wakeline.ConfigurationError, match=named):
        wakeline.instrument(prices=prices)


def test_a_url_finds_the_first_provider_whose_pattern_matches_it(monkeypatch):
    patterns = [
        r"https://one\.test|https://two\.test",
        r"https?://three\.test",
        r"https://x*four\.test/v\d",
        r"https://five\.test",
        r"",
    ]
    providers = []
    for price, pattern in enumerate(patterns, 1):
        prices = types.ModelPrice(input_mtok=decimal.Decimal(price))
        model = types.ModelInfo("m", types.ClauseEquals("m"), prices=prices)
        providers.append(types.Provider(f"p{price}", "P", pattern, models=[model]))
    monkeypatch.setattr(
        data_snapshot, "_custom_snapshot", data_snapshot.DataSnapshot(providers, False)
    )
    urls = (
        "https://two.test http://three.test https://four.test/v1 https://five.test https://six.test"
    )
    costs = [LISTED.cost(None, "m", MILLION, PriceExtra(url)) for url in urls.split()]
    assert costs == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    "setting", ["pass", "gc.set_threshold(0, 7)", "gc.disable()", "gc.freeze()"]
)
def test_loading_the_prices_leaves_the_garbage_collector_as_it_was(setting):
    program = f"""if True:
        import gc, threading, wakeline
        {setting}
        state = lambda: (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > 5000)
        before = state()
        with wakeline.agent("a"), wakeline.model("gpt-4o", provider="openai") as call:
            while any(thread.name == "wakeline-prices" for thread in threading.enumerate()):
                assert state() == before
            call.usage(input=1, output=1)
        assert state() == before
    """
    subprocess.run([sys.executable, "-c", program], check=True)
