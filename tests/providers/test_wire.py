"""The `http` integration. Every host here is on a mock transport."""

import gzip
import json
from contextlib import nullcontext, suppress

import openai
import pytest

import wakeline
from tests.providers.apis import content, said, tokens
from tests.support import providers, wire
from tests.support.providers import (
    CLAUDE,
    GEMINI,
    GPT,
    HELLO,
    Events,
    Reply,
    Server,
    chat_chunks,
    chat_reply,
    failure,
    http_of,
)
from tests.support.wire import Lines, calls, in_pieces, totals
from wakeline import Budget

httpx = http_of("openai")
GATEWAY = "https://gateway.test"
CHAT, ASK = f"{GATEWAY}/v1/chat/completions", {"model": GPT, "messages": HELLO}
CONTENTS = {"contents": [{"parts": [{"text": "Hello"}]}]}
GEMINI_AT = f"/v1beta/models/{GEMINI}"


def post(server, url=CHAT, body=ASK, **options):
    return server.http_client(httpx).post(url, json=body, **options)


def spent():
    return wakeline.agent("a", budget=Budget(model_calls=0))


SHAPES = {
    "chat": ("/v1/chat/completions", ASK, chat_reply(), Events(chat_chunks())),
    "azure": (
        *("/openai/deployments/mine/chat/completions?api-version=1", {"messages": HELLO}),
        *(chat_reply(), Events(chat_chunks())),
    ),
    "responses": (
        *("/responses", {"model": GPT, "input": "Hello"}),
        *(providers.response_reply(), Events(providers.response_events())),
    ),
    "messages": (
        *("/v1/messages", {"model": CLAUDE, "messages": HELLO}),
        *(providers.message_reply(), Events(providers.message_events())),
    ),
    "gemini": (
        *(f"{GEMINI_AT}:generateContent", CONTENTS),
        *(providers.gemini_reply(), Events(providers.gemini_chunks())),
    ),
    "gemini-array": (
        *(f"{GEMINI_AT}:generateContent", CONTENTS),
        *(providers.gemini_reply(), Reply(json.dumps(providers.gemini_chunks(), indent=1))),
    ),
    "cohere": ("/v2/chat", ASK, wire.cohere_reply(), Events(wire.cohere_events())),
    "ollama": ("/api/chat", ASK, wire.ollama_reply(), Lines(wire.ollama_lines())),
}


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_is_known_at_any_host_however_it_is_cut(name, with_content):
    path, body, plain, streamed = SHAPES[name]
    post(Server(plain), GATEWAY + path, {**body, "stream": False})
    path, body = path.replace(":gen", ":streamGen"), {**body, "stream": True}
    for cut in (1,), (64,), (5, gzip.compress):
        client = Server(in_pieces(streamed, *cut)).http_client(httpx)
        with client.stream("POST", GATEWAY + path, json=body) as response:
            response.read()
    assert [(tokens(c), said(c)) for c in calls(with_content)] == [((10, 5), "Hi there")] * 4
    assert content(calls(with_content)[0], "input.messages")[0]["parts"][0]["content"] == "Hello"
    with pytest.raises(wakeline.BudgetExceeded), spent():
        post(Server(plain), GATEWAY + path, body)


def test_embeddings_are_billed_and_content_is_off_by_default(traced):
    asked = {"model": "text-embedding-3-small", "input": "Hello"}
    with wakeline.agent("a"):
        post(Server(providers.embeddings_reply(1000)), f"{GATEWAY}/v1/embeddings", asked)
        post(Server(chat_reply()))
    assert totals(traced) == (2, 0.000095, False)
    assert "Hello" not in str(calls(traced)) and "Hi there" not in str(calls(traced))


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_events_may_have_comments_several_lines_and_any_line_ending(newline, traced):
    lines = [b"\xef\xbb\xbf: waiting", b""]
    for chunk in chat_chunks():
        lines += [
            *(b"data:" + line for line in json.dumps(chunk, indent=0).encode().split(b"\n")),
            b"",
        ]
    reply = in_pieces(Reply(newline.join([*lines, b""])), 1)
    with Server(reply).http_client(httpx).stream("POST", CHAT, json=ASK) as response:
        response.read()
    assert tokens(*calls(traced)) == (10, 5)


def test_nothing_is_read_before_the_caller_reads_it(traced):
    server = Server(Events(chat_chunks()))
    with server.http_client(httpx).stream("POST", CHAT, json={**ASK, "stream": True}) as response:
        assert server.pieces_read == 0
        for count, _ in enumerate(response.iter_bytes(), 1):
            assert server.pieces_read == count
    assert server.bodies == [{**ASK, "stream": True}] and tokens(*calls(traced)) == (10, 5)


def test_a_body_that_is_a_generator_is_left_to_the_transport(traced, caplog):
    def send(path):
        server, body = Server(chat_reply()), iter([json.dumps(ASK).encode()])
        with wakeline.agent("a"):
            post(
                server,
                GATEWAY + path,
                None,
                content=body,
                headers={"content-type": "application/json"},
            )
        assert server.bodies == [ASK]
        return totals(traced)

    assert send("/v1/chat/completions") == (1, 0.000075, False)
    assert send("/v1/messages") == (0, None, True) and "cannot tell" in caplog.text


def test_an_error_in_a_stream_fails_the_call(traced):
    events = [providers.message_events()[0], {"type": "error", "error": {"type": "overloaded"}}]
    with wakeline.agent("a"):
        post(Server(Events(events)), f"{GATEWAY}/v1/messages", {**ASK, "stream": True})
    assert calls(traced)[0]["error.type"] == "overloaded" and totals(traced)[2]


@pytest.mark.parametrize(
    ("method", "url", "body"),
    [
        ("POST", "https://chat.test/v1/messages", {"channel": "c", "text": "Hello"}),
        ("POST", "https://chat.test/v1/messages", {"messages": [{"to": "a", "text": "Hello"}]}),
        ("POST", "https://chat.test/v1/messages", {"model": "Golf", "messages": ["Serviced"]}),
        ("POST", "https://chat.test/api/chat", {"messages": HELLO}),
        ("POST", "https://forms.test/surveys/1/responses", {"input": "yes"}),
        ("POST", "https://cars.test/images/generations", {"model": "Golf"}),
        ("POST", "https://shop.test/images/generations", {"prompt": "a cat"}),
        ("POST", "https://shop.test/products/rerank", {"documents": ["a", "b"]}),
        ("GET", "https://api.openai.com/v1/chat/completions", None),
        ("DELETE", "https://api.openai.com/v1/responses/resp_1", None),
        ("POST", "https://api.openai.com/v1/responses/resp_1/cancel", None),
        ("POST", "https://api.openai.com/v1/batches/batch_1/cancel", None),
        ("POST", "https://api.openai.com/v1/responses/input_tokens", {"model": GPT, "input": "a"}),
        ("POST", "https://api.openai.com/v1/files", None),
        ("POST", "https://api.openai.com/v1/conversations", {}),
        ("POST", "https://api.openai.com/v1/vector_stores/vs_1/search", {"query": "a"}),
        ("POST", "https://api.anthropic.com/v1/messages/count_tokens", ASK),
        ("POST", f"https://generativelanguage.googleapis.com{GEMINI_AT}:countTokens", CONTENTS),
        ("POST", "https://openrouter.ai/v1/traces", None),  # as wakeline's exporter would
        ("POST", "http://localhost:11434/api/generate", {"model": "llama3.2", "keep_alive": 0}),
    ],
)
def test_other_requests_get_no_span_and_no_gate(method, url, body, traced):
    server = Server({})
    with spent():
        server.http_client(httpx).request(method, url, json=body)
    assert len(server.requests) == len(traced.spans) == 1 and totals(traced) == (0, 0, False)


@pytest.mark.parametrize(
    "url",
    [
        "https://api.openai.com/v1/images/generations",
        "https://api.openai.com/v1/audio/speech",
        "https://api.openai.com/v1/threads/thread_1/runs",
        "https://api.openai.com/v1/not_invented_yet",
        "https://api.anthropic.com/v1/messages/batches",
        "https://api.cohere.com/v2/rerank",
        "https://api.mistral.ai/v1/conversations",
        "https://generativelanguage.googleapis.com/v1beta/models/imagen-4:predict",
    ],
)
def test_what_cannot_be_priced_is_gated_and_not_free(url, traced):
    server = Server({})
    with pytest.raises(wakeline.BudgetExceeded), wakeline.agent("a", budget=Budget(model_calls=1)):
        for _ in range(2):
            post(server, url, {"prompt": "a cat"})
    assert len(server.requests) == 1 and totals(traced) == (1, None, True)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/images/generations", {"json": {"model": "m", "prompt": "a cat"}}),
        ("/v1/images/edits", {"data": {"model": "m", "prompt": "a"}, "files": {"image": b"1"}}),
        ("/v1/audio/speech", {"json": {"model": "m", "input": "Hello"}}),
        ("/v1/audio/transcriptions", {"data": {"model": "m"}, "files": {"file": b"1"}}),
        ("/v1/audio/transcriptions", {"data": {"file_url": "https://a.test/a", "model": "m"}}),
        ("/v2/rerank", {"json": {"model": "m", "query": "a", "documents": ["b"]}}),
        ("/v1/ocr", {"json": {"model": "m", "document": {}}}),
    ],
)
def test_other_paid_work_is_known_at_any_host_and_by_its_model(path, body, wakeline_capture):
    sent = []
    transport = httpx.MockTransport(lambda request: sent.append(request) or httpx.Response(200))
    client = httpx.Client(transport=transport)
    with wakeline.agent("a"):
        client.post(GATEWAY + path, **body)
    assert totals(wakeline_capture) == (1, None, True)
    wakeline.disable(model="m")
    with pytest.raises(wakeline.RunPaused):
        client.post(GATEWAY + path, **body)
    assert len(sent) == 1


def test_a_known_client_is_known_at_a_gateway_and_raises_the_stop(traced):
    server = Server({"data": []})
    client = server.openai(base_url=GATEWAY, max_retries=2)
    with wakeline.agent("a", budget=Budget(model_calls=1)):
        client.images.generate(model="gpt-image-1", prompt="a cat")
        with pytest.raises(wakeline.BudgetExceeded):
            client.images.generate(model="gpt-image-1", prompt="a cat")
    assert traced.spans[0].name == "image gpt-image-1" and len(server.requests) == 1


def test_a_known_client_is_known_at_a_host_that_another_client_has_used(traced):
    url = f"{GATEWAY}/v1/batches"
    with spent():
        post(Server(Reply("{}")), url)
    with pytest.raises(wakeline.BudgetExceeded), spent():
        post(Server(Reply("{}")), url, headers={"User-Agent": "OpenAI/Python 1.0"})


@pytest.mark.parametrize("url", [CHAT, f"{GATEWAY}/orders"])
def test_a_requests_own_options_reach_the_library(url, traced):
    client = Server(chat_reply(), chat_reply()).http_client(httpx)
    posted = client.post(url, json=ASK, auth=("a", "b"))
    sent = client.send(client.build_request("POST", url, json=ASK), auth=("a", "b"))
    assert [each.request.headers["authorization"] for each in (posted, sent)] == ["Basic YTpi"] * 2


def test_an_unknown_clients_error_becomes_the_stop_at_the_runs_boundary(traced):
    server = Server(chat_reply())
    with pytest.raises(wakeline.BudgetExceeded), spent():
        for retries_left in 2, 1, 0:
            try:
                post(server)
            except Exception as error:
                if not retries_left:
                    raise ConnectionError from error
    assert not server.requests


def test_a_patched_client_does_not_retry_in_a_stopped_run():
    wakeline.instrument()
    with wakeline.agent("a") as run:
        server = Server(lambda _: (wakeline.abort(run.id), failure(500))[1])
        with pytest.raises(wakeline.RunAborted):
            server.openai(max_retries=3).chat.completions.create(**ASK)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "hosts",
    [["gateway.test"], "a.test, Gateway.Test", ["https://gateway.test/v1"], ["*.test:443"]],
)
def test_ignored_hosts_are_left_alone(hosts, traced):
    wakeline.instrument(ignore_hosts=hosts)
    with spent():
        post(Server(chat_reply()))
        with pytest.raises(wakeline.BudgetExceeded):
            post(Server(chat_reply()), "http://other.test/v1/chat/completions")
    assert not calls(traced)


@pytest.mark.parametrize("hosts", [5, [5], [""], ["a.test:port"]])
def test_ignore_hosts_takes_only_hosts(hosts):
    with pytest.raises(wakeline.ConfigurationError, match="ignore_hosts must be hosts"):
        wakeline.instrument(ignore_hosts=hosts)


def test_inside_a_patched_client_it_is_the_same_call(traced):
    with wakeline.agent("a", budget=Budget(model_calls=1)):
        Server(failure(500), chat_reply()).openai(max_retries=1).chat.completions.create(**ASK)
    assert len(traced.spans) == 2 and totals(traced) == (1, 0.000075, False)


def test_a_block_keeps_what_it_states(traced):
    with wakeline.agent("a"), wakeline.model("gpt-4o-mini", provider="acme") as call:
        post(Server(chat_reply()))
        call.usage(input=1000, output=100)
    assert len(traced.spans) == 2 and traced.spans[0].name == "chat gpt-4o-mini"
    assert calls(traced)[0]["gen_ai.provider.name"] == "acme"
    assert tokens(*calls(traced)) == (1000, 100) and totals(traced) == (1, 0.00021, False)


@pytest.mark.parametrize(("stated", "used"), [({}, (10, 5)), ({"input": 20}, (20, 5))])
def test_the_wire_fills_in_what_a_block_leaves_out(stated, used, with_content):
    with wakeline.agent("a", budget=Budget(model_calls=1)), wakeline.model("mine") as call:
        call.usage(**stated)
        post(Server(failure(500)))
        post(Server(Events(chat_chunks())), body={**ASK, "stream": True})
    (call,) = calls(with_content)
    assert (call["gen_ai.request.model"], call["gen_ai.response.model"]) == ("mine", GPT)
    assert (call["gen_ai.provider.name"], tokens(call), said(call)) == ("openai", used, "Hi there")
    assert totals(with_content) == (1, round(used[0] * 2.5e-6 + 5e-5, 10), False)


def test_a_loop_in_one_block_is_summed_and_stops_at_the_budget(traced):
    server, budget = Server(chat_reply(usage=(4000, 0))), Budget(cost=0.025)
    with (
        pytest.raises(wakeline.BudgetExceeded),
        wakeline.agent("a", budget=budget),
        wakeline.model(GPT),
    ):
        for _ in range(10):
            post(server)
    assert len(server.requests) == 3 and totals(traced) == (1, 0.03, False)


def test_a_block_that_states_one_of_its_requests_is_partial_and_spends_them_all(traced):
    server, budget = Server(chat_reply(usage=(4000, 0))), Budget(cost=0.025)
    with pytest.raises(wakeline.BudgetExceeded), wakeline.agent("a", budget=budget):
        with wakeline.model(GPT) as call:
            post(server), post(server), post(server)
            call.usage(input=4000, output=0)
        post(server)
    assert len(server.requests) == 3 and totals(traced) == (1, 0.01, True)


def test_a_block_reports_what_the_wire_cannot_price(traced):
    with wakeline.agent("a"), wakeline.model(GPT) as call:
        post(Server({}), "https://api.openai.com/v1/images/generations", {"prompt": "a cat"})
        call.usage(input=10, output=5)
    assert totals(traced) == (1, 0.000075, False)
    assert "wakeline.usage.unknown" not in calls(traced)[0]


@pytest.mark.parametrize(
    ("url", "model", "prices", "cost"),
    [
        ("http://localhost:11434/api/chat", "llama3.2", None, 0),
        ("http://192.168.1.9:8000/api/chat", "llama3.2", None, 0),
        ("http://ollama:11434/v1/chat/completions", "llama3.2", None, 0),
        (
            "http://localhost:11434/api/chat",
            "llama3.2",
            {"llama3.2": {"input": 1, "output": 2}},
            2e-5,
        ),
        ("http://localhost:11434/api/chat", "qwen3-coder:480b-cloud", None, None),
        ("https://ollama.com/api/chat", "llama3.2", None, None),
    ],
)
def test_a_local_ollama_model_is_free_unless_priced(url, model, prices, cost, traced):
    wakeline.instrument(prices=prices)
    reply = wire.ollama_reply(model=model) if "/api/" in url else chat_reply(model=model)
    with wakeline.agent("a", budget=Budget(cost=1, strict=cost is not None)):
        post(Server(reply), url, {"model": model, "messages": HELLO, "stream": False})
    assert totals(traced) == (1, cost, cost is None)


@pytest.mark.parametrize("patched", [False, True])
@pytest.mark.parametrize(
    ("error", "sent"), [("ReadTimeout", True), ("ConnectTimeout", False), ("ConnectError", False)]
)
def test_only_a_request_that_was_sent_may_be_billed(error, sent, patched):
    wakeline.instrument()
    server = Server(getattr(httpx, error)("failed"))
    stops = pytest.raises(wakeline.BudgetExceeded) if sent else nullcontext()
    with stops, wakeline.agent("a", budget=Budget(cost=1, strict=True)) as run:
        for _ in range(2):
            with suppress(httpx.TransportError, openai.APIConnectionError):
                server.openai().chat.completions.create(**ASK) if patched else post(server)
    trace = wakeline.inspect(run.id).run
    assert (len(server.requests), trace.cost_is_partial) == ((1, True) if sent else (2, False))


@pytest.mark.parametrize(
    ("first", "lost"),
    [
        (httpx.ReadTimeout("slow"), True),
        (httpx.RemoteProtocolError("dropped"), True),
        (providers.failure(504), True),
        (providers.failure(503), False),
        (httpx.ConnectError("refused"), False),
    ],
)
def test_an_attempt_whose_reply_was_lost_is_not_free_when_its_retry_succeeds(first, lost, traced):
    client = Server(first, chat_reply()).openai(max_retries=1)
    client._calculate_retry_timeout = lambda *_, **__: 0
    with wakeline.agent("a"):
        client.chat.completions.create(**ASK)
    assert totals(traced) == (1, 0.000075, lost)


def broken(*_, **__):
    raise RuntimeError("a fault of ours")


SENDERS = {
    "wire": post,
    "openai": lambda server: server.openai().chat.completions.create(**ASK),
    "anthropic": lambda server: server.anthropic().messages.create(**ASK, max_tokens=9),
    "gemini": lambda server: (_ := server.gemini()).models.generate_content(
        model=GEMINI, contents="a"
    ),
    "bedrock": lambda server: server.bedrock().converse(modelId=providers.NOVA, messages=[]),
}


@pytest.mark.parametrize("sender", SENDERS)
@pytest.mark.parametrize(("status", "expected"), [(504, (1, None, True)), (400, (1, 0, False))])
def test_a_gateways_timeout_may_be_billed(sender, status, expected, traced):
    server = Server(providers.failure(status))
    with wakeline.agent("a"), suppress(Exception):
        SENDERS[sender](server)
    assert (len(server.requests), totals(traced)) == (1, expected)


@pytest.mark.contained_errors
@pytest.mark.parametrize("sender", SENDERS)
def test_a_fault_in_reading_a_request_skips_no_gate(sender, traced, monkeypatch):
    wakeline.instrument(integrations=["http" if sender == "wire" else sender])
    for module in "wire.recognition", "models.stainless", "gemini", "bedrock":
        monkeypatch.setattr(f"wakeline.integrations.{module}.service_at", broken)
    monkeypatch.setattr("wakeline.integrations.models.stainless._latest", None)
    server = Server({})
    with pytest.raises(wakeline.BudgetExceeded), wakeline.agent("a", budget=Budget(model_calls=1)):
        for _ in range(2):
            SENDERS[sender](server)
    assert len(server.requests) == 1 and totals(traced) == (1, None, True)


@pytest.mark.contained_errors
def test_a_fault_in_recognising_lets_it_through_and_makes_the_cost_partial(traced, monkeypatch):
    monkeypatch.setattr("wakeline.integrations.wire.recognition.recognise", broken)
    with spent():
        assert post(Server(chat_reply())).json() == chat_reply()
    assert totals(traced) == (0, None, True)


def test_a_streams_usage_may_be_read_after_the_inner_run_that_saw_its_finish(traced):
    client = Server(providers.Events(providers.chat_chunks())).openai()
    with wakeline.agent("outer"):
        with wakeline.agent("inner"):
            stream = client.chat.completions.create(
                **ASK, stream=True, stream_options={"include_usage": True}
            )
            while not next(stream).choices[0].finish_reason:
                pass
        list(stream)
    assert totals(traced) == (1, 0.000075, False)
