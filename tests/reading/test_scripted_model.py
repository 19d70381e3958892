import openai
import pytest

TOOL = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}


@pytest.mark.parametrize(
    "tools",
    [openai.omit, [{"type": "function", "function": {"name": "forecast", "parameters": TOOL}}]],
)
def test_a_stream_adds_up_to_the_plain_reply(client, tools):
    request = {
        "model": "m",
        "messages": [{"role": "user", "content": "3 days in Oslo?"}],
        "tools": tools,
    }
    plain = client.chat.completions.create(**request)
    with client.chat.completions.stream(
        **request, stream_options={"include_usage": True}
    ) as stream:
        streamed = stream.get_final_completion()

    assert streamed.usage == plain.usage
    for reply in (plain, streamed):
        message = reply.choices[0].message
        if tools:
            assert message.tool_calls[0].function.arguments == '{"city": "Oslo", "days": 3}'
        else:
            assert message.content.endswith("all that I have to say.")


def test_other_endpoints_are_refused_with_a_reason(client):
    with pytest.raises(openai.NotFoundError, match="chat completions only"):
        client.responses.create(model="m", input="Hi")
