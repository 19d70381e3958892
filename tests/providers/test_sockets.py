"""Models that are asked on a WebSocket."""

import json

import openai
import pytest
from openai.resources.responses import Responses
from websockets.sync.client import connect

import wakeline
from tests.support import internals
from tests.support.providers import GPT
from tests.support.sockets import listening
from tests.support.wire import calls, totals
from wakeline import Budget

on_a_recent_client = pytest.mark.skipif(
    not hasattr(Responses, "connect"), reason="this openai has no such sockets"
)


def kinds(heard):
    return [json.loads(message)["type"] for message in heard]


@on_a_recent_client
def test_each_turn_is_a_call_that_is_gated_and_never_free(wakeline_capture):
    with listening() as (url, heard):
        client = openai.OpenAI(api_key="test", websocket_base_url=url)
        with (
            pytest.raises(wakeline.BudgetExceeded),
            wakeline.agent("voice", budget=Budget(model_calls=2)),
            client.realtime.connect(model="gpt-realtime") as session,
        ):
            session.session.update(session={"type": "realtime"})
            for _ in range(3):
                session.response.create()
    assert kinds(heard) == ["session.update", "response.create", "response.create"]
    assert totals(wakeline_capture) == (2, None, True)
    first = calls(wakeline_capture)[0]
    assert (first["gen_ai.provider.name"], first["gen_ai.request.model"]) == (
        "openai",
        "gpt-realtime",
    )


@on_a_recent_client
async def test_responses_on_a_socket_spend_a_cost_budget(wakeline_capture):
    with listening() as (url, heard), pytest.raises(wakeline.BudgetExceeded):
        client = openai.AsyncOpenAI(api_key="test", websocket_base_url=url)
        async with (
            wakeline.agent("a", budget=Budget(cost=0.01)),
            client.responses.connect() as session,
        ):
            for _ in range(100):
                await session.response.create(model=GPT, input="word " * 1000)
    assert 0 < len(heard) < 10
    assert totals(wakeline_capture) == (len(heard), None, True)


@on_a_recent_client
async def test_a_little_speech_counts_once_in_a_run_and_stops_with_it(
    wakeline_capture, monkeypatch
):
    internals.set_limits(monkeypatch, speech_seconds=3600)
    with listening() as (url, heard):
        client = openai.AsyncOpenAI(api_key="test", websocket_base_url=url)
        async with client.realtime.connect(model="gpt-realtime") as session:
            for _ in range(2):
                with pytest.raises(wakeline.RunAborted), wakeline.agent("voice") as run:
                    for _ in range(3):
                        await session.input_audio_buffer.append(audio="AAAA")
                    wakeline.abort(run.id)
                    await session.response.cancel()
                    await session.input_audio_buffer.append(audio="AAAA")
                assert totals(wakeline_capture) == (1, None, True)
    assert kinds(heard) == [*["input_audio_buffer.append"] * 3, "response.cancel"] * 2


def test_gemini_live_is_known_by_its_address(wakeline_capture, monkeypatch):
    internals.set_limits(monkeypatch, speech_seconds=3600)
    path = "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"
    with listening() as (url, _), wakeline.agent("a"), connect(url + path) as socket:
        socket.send(json.dumps({"setup": {"model": "models/gemini-live"}}))
        for is_complete in False, True:
            socket.send(json.dumps({"client_content": {"turnComplete": is_complete}}))
        socket.send(json.dumps({"realtime_input": {"text": "Hello"}}))
        socket.send(json.dumps({"realtime_input": {"audio": {}}}))
        socket.send(json.dumps({"toolResponse": {}}))
    named = [
        (c["gen_ai.provider.name"], c["gen_ai.request.model"]) for c in calls(wakeline_capture)
    ]
    assert named == [("gcp.gemini", "models/gemini-live")] * 3


@on_a_recent_client
def test_a_model_block_around_a_turn_states_its_usage(wakeline_capture):
    with listening() as (url, _), wakeline.agent("a"):
        client = openai.OpenAI(api_key="test", websocket_base_url=url)
        with client.responses.connect() as session, wakeline.model(GPT, provider="openai") as call:
            session.response.create(model=GPT, input="Hello")
            call.usage(1000, 0)
    assert totals(wakeline_capture) == (1, 0.0025, False)


@pytest.mark.parametrize(
    ("path", "ignored"), [("/realtime/chat?room=1", []), ("/realtime?model=m", ["127.0.0.1"])]
)
def test_any_other_socket_is_left_alone(path, ignored, wakeline_capture):
    wakeline_capture.instrument(ignore_hosts=ignored)
    sent = ['{"type": "response.create"}', b"\xff", "[1]"]
    with (
        listening() as (url, heard),
        wakeline.agent("a", budget=Budget(model_calls=0)),
        connect(url + path) as socket,
    ):
        for message in sent:
            socket.send(message=message)
    assert (heard, totals(wakeline_capture)[::2]) == (sent, (0, False))


def test_with_http_off_a_budget_says_that_it_cannot_count_a_socket(wakeline_capture, caplog):
    wakeline_capture.instrument(integrations=["openai"])
    turn = '{"type": "response.create"}'
    with listening() as (url, heard), connect(f"{url}/realtime?model=m") as socket:
        with wakeline.agent("a", budget=Budget(cost=1)):
            socket.send(turn)
        assert totals(wakeline_capture)[2] and "on a WebSocket" in caplog.text
        strict = wakeline.agent("a", budget=Budget(cost=1, strict=True))
        with pytest.raises(wakeline.BudgetExceeded), strict:
            socket.send(turn)
    assert heard == [turn]


SPEECH = '{"type": "input_audio_buffer.append", "audio": "AAAA"}'


@pytest.mark.parametrize(
    ("path", "switch"),
    [
        ("/v1/realtime?model=gpt-realtime", {"agent": "voice"}),
        ("/openai/realtime?deployment=gpt-realtime", {"model": "gpt-realtime"}),
    ],
)
def test_a_kill_switch_stops_speech_at_once(path, switch, wakeline_capture):
    with (
        listening() as (url, heard),
        connect(url + path) as socket,
        pytest.raises(wakeline.RunPaused),
        wakeline.agent("voice"),
    ):
        socket.send(SPEECH)
        wakeline.disable(**switch)
        socket.send(SPEECH)
    assert heard == [SPEECH]


def test_speech_that_goes_on_keeps_spending_a_budget(wakeline_capture, monkeypatch):
    internals.set_limits(monkeypatch, speech_seconds=0)
    with (
        listening() as (url, heard),
        connect(f"{url}/v1/realtime?intent=transcription") as socket,
        pytest.raises(wakeline.BudgetExceeded),
        wakeline.agent("voice", budget=Budget(model_calls=3)),
    ):
        for _ in range(5):
            socket.send(SPEECH)
    assert (len(heard), totals(wakeline_capture)) == (3, (3, None, True))
