import base64
import json

import pytest
from botocore.exceptions import EventStreamError, ReadTimeoutError

import wakeline
from tests.providers.apis import content, only, tokens
from tests.providers.test_wire import totals
from tests.support.providers import NOVA, AwsEvents, Reply, Server, converse_events, converse_reply


def test_input_includes_the_cache_and_media_is_left_out(with_content):
    reply = converse_reply(usage=(150, 5))
    reply["usage"] |= {"cacheReadInputTokens": 800, "cacheWriteInputTokens": 50}
    image = {"image": {"format": "png", "source": {"bytes": b"x" * 300}}}
    Server(reply).bedrock().converse(modelId=NOVA, messages=[{"role": "user", "content": [image]}])

    assert tokens(only(with_content)) == (1000, 5)
    (asked,) = content(only(with_content), "input.messages")
    assert asked["parts"][0]["content"] == "[image/png, 300 bytes]"


def test_an_application_profile_is_unpriced(traced):
    arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"
    Server(converse_reply()).bedrock().converse(modelId=arn, messages=[])
    assert tokens(only(traced)) == (10, 5) and "wakeline.cost" not in only(traced)


def test_invoke_model_leaves_every_byte_to_the_caller(traced):
    body = json.dumps({"output": "x" * 100}).encode()
    headers = {"x-amzn-bedrock-input-token-count": "10", "x-amzn-bedrock-output-token-count": "5"}
    server = Server(Reply(body, headers=headers))
    reply = server.bedrock().invoke_model(modelId=NOVA, body='{"prompt": "Hi"}')

    assert server.pieces_read == 0
    assert reply["body"].read(10) + reply["body"].read() == body
    assert tokens(only(traced)) == (10, 5) and only(traced)["wakeline.cost"] > 0


def test_invoke_model_with_a_stream(traced):
    metrics = {"inputTokenCount": 10, "outputTokenCount": 5, "cacheReadInputTokenCount": 90}
    pieces = [b'{"text": "Hi"}', json.dumps({"amazon-bedrock-invocationMetrics": metrics}).encode()]
    events = [{"chunk": {"bytes": base64.b64encode(piece).decode()}} for piece in pieces]
    client = Server(AwsEvents(events)).bedrock()
    reply = client.invoke_model_with_response_stream(modelId=NOVA, body="{}")

    assert [event["chunk"]["bytes"] for event in reply["body"]] == pieces
    assert tokens(only(traced)) == (100, 5)


def test_an_exception_event(traced):
    events = [*converse_events()[:2], {"throttlingException": {"message": "Slow down"}}]
    reply = Server(AwsEvents(events)).bedrock().converse_stream(modelId=NOVA, messages=[])
    with pytest.raises(EventStreamError):
        list(reply["stream"])
    assert only(traced)["error.type"] == "EventStreamError"


def test_other_services_are_left_alone(traced):
    Server({"QueueUrls": []}).bedrock(service="sqs").list_queues()
    assert not traced.spans


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("botocore.retryhandler.random.random", lambda: 0.001)


def test_no_retry_is_sent_in_a_stopped_run(traced, no_backoff):
    with wakeline.agent("a") as run:
        server = Server(lambda _: (wakeline.abort(run.id), Reply({}, status=500))[1])
        with pytest.raises(wakeline.RunAborted):
            server.bedrock(attempts=3).converse(modelId=NOVA, messages=[])
    assert len(server.requests) == 1


def test_an_attempt_that_timed_out_makes_the_cost_partial(traced, no_backoff):
    server = Server(ReadTimeoutError(endpoint_url="slow"), converse_reply())
    with wakeline.agent("a"):
        server.bedrock(attempts=2).converse(modelId=NOVA, messages=[])
    calls, cost, is_partial = totals(traced)
    assert (calls, cost > 0, is_partial) == (1, True, True)


AGENT = {"agentId": "a", "agentAliasId": "b", "sessionId": "ab"}
VIDEO = {"modelInput": {}, "outputDataConfig": {"s3OutputDataConfig": {"s3Uri": "s3://out"}}}


@pytest.mark.parametrize(
    ("service", "operation", "asked"),
    [
        ("bedrock-runtime", "start_async_invoke", {"modelId": NOVA, **VIDEO}),
        ("bedrock-agent-runtime", "retrieve_and_generate", {"input": {"text": "Hi"}}),
        ("bedrock-agent-runtime", "invoke_agent", AGENT),
    ],
)
def test_other_paid_operations_are_gated_and_not_free(service, operation, asked, wakeline_capture):
    server = Server({}, {})
    send = getattr(server.bedrock(service=service), operation)
    with wakeline.agent("clerk", budget=wakeline.Budget(model_calls=1)) as run:
        send(**asked)
        with pytest.raises(wakeline.BudgetExceeded):
            send(**asked)
    found = wakeline.inspect(run.id).run
    assert (len(server.requests), found.model_calls, found.cost_is_partial) == (1, 1, True)


def test_a_block_reports_what_a_bedrock_agent_used(wakeline_capture):
    client = Server({}, {}).bedrock(service="bedrock-agent-runtime")
    with wakeline.agent("clerk") as run:
        client.create_session()
        with wakeline.model(NOVA, provider="aws.bedrock") as call:
            client.invoke_agent(**AGENT)
            call.usage(input=10, output=5)
    found = wakeline.inspect(run.id).run
    assert (found.model_calls, found.cost > 0, found.cost_is_partial) == (1, True, False)
