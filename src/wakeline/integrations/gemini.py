"""The `google-genai` package, on the Gemini API and on Vertex AI.

It is patched where one HTTP request is made, since `generate_content` makes several when it
calls functions by itself. Requests and replies are plain JSON there.
"""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Any

from wakeline._runtime.faults import contained
from wakeline.calls.model_call import note_unseen_request
from wakeline.integrations import client_tools
from wakeline.integrations.models import messages
from wakeline.integrations.models.exchange import Exchange, Setting, or_unread, sending
from wakeline.integrations.models.fields import (
    Fields,
    count,
    each,
    fields,
    integer,
    number,
    plus,
    word,
    words,
)
from wakeline.integrations.models.http import decoded
from wakeline.integrations.models.messages import Part, Prompt
from wakeline.integrations.models.services import service_at
from wakeline.integrations.models.streams import Tap
from wakeline.integrations.patching import Patches
from wakeline.pricing.charges import Charges
from wakeline.schema import attributes
from wakeline.schema.rows import Tokens


def patch(patches: Patches) -> None:
    for name, wrapper in {
        "request": _request,
        "request_streamed": _request_streamed,
        "async_request": _request_async,
        "async_request_streamed": _request_streamed_async,
        "_request_once": _attempt,
        "_async_request_once": _attempt_async,
    }.items():
        patches.wrap("google.genai._api_client", f"BaseApiClient.{name}", wrapper)
    client_tools.patch_gemini(patches)


class GenerateContent(Exchange):
    operation = "generate_content"
    api = "default"
    settings = (
        Setting("maxOutputTokens", attributes.MAX_TOKENS, count),
        Setting("temperature", attributes.TEMPERATURE, number),
        Setting("topP", attributes.TOP_P, number),
        Setting("topK", attributes.TOP_K, number),
        Setting("seed", attributes.SEED, integer),
        Setting("stopSequences", attributes.STOP_SEQUENCES, words),
        Setting("frequencyPenalty", attributes.FREQUENCY_PENALTY, number),
        Setting("presencePenalty", attributes.PRESENCE_PENALTY, number),
        Setting("candidateCount", attributes.CHOICE_COUNT, lambda n: None if n == 1 else count(n)),
    )
    _written = 0  # parts of the stream so far, not counting text that continues one
    _queries: frozenset[str] = frozenset()
    _used_maps = False

    def options(self, request: Fields) -> Fields:
        return fields(request.get("generationConfig"))

    def prompt(self, request: Fields) -> Prompt:
        return Prompt(
            [
                messages.message(
                    "assistant" if content.get("role") == "model" else "user", _parts(content)
                )
                for content in each(request.get("contents"))
            ],
            _parts(request.get("systemInstruction")),
            [definition for tool in each(request.get("tools")) for definition in _tools(tool)],
        )

    def read(self, reply: Fields) -> None:
        self.answers.update(self._candidates(reply))

    def add(self, chunk: Fields) -> bool:
        reply = (
            fields(decoded(chunk["body"])) if "body" in chunk else chunk
        )  # the client's, or bare
        for index, parts in self._candidates(reply):
            for part in parts:
                if part["type"] in ("text", "reasoning"):
                    key = (self._written, part["type"])
                    self.draft(index).write(key, part["content"], part["type"])
                    if index == 0 and part["type"] == "text":
                        self.say(part["content"])
                else:
                    self._written += 1
                    self.draft(index).put(self._written, part)
        return True

    def tokens(self, usage: Fields) -> Tokens:
        sent, thoughts = (
            count(usage.get("promptTokenCount")),
            count(usage.get("thoughtsTokenCount")),
        )
        # The API leaves out counts that are zero.
        written = count(usage.get("candidatesTokenCount", None if sent is None else 0))
        return Tokens(
            plus(sent, count(usage.get("toolUsePromptTokenCount"))),
            # A stream's earlier chunks count only what has been written so far.
            plus(written, thoughts) if self.reasons or not self.streamed else None,
            cache_read=count(usage.get("cachedContentTokenCount")),
            reasoning=thoughts,
        )

    def written_in(self, chunk: Fields) -> object:
        return decoded(chunk["body"]) if "body" in chunk else chunk

    def charges(self, usage: Fields) -> Charges | None:
        if self._used_maps:  # its queries are listed as the web's, but have another price
            return Charges(units={"maps_groundings": 1})
        return Charges(units={"web_searches": len(self._queries)}) if self._queries else None

    def _candidates(self, reply: Fields) -> list[tuple[int, list[Part]]]:
        self.response_id = reply.get("responseId") or self.response_id
        self.response_model = reply.get("modelVersion") or self.response_model
        self.usage = fields(reply.get("usageMetadata")) or self.usage
        self.tier = self.usage.get("serviceTier") or tier_of(self.usage.get("trafficType"))
        if blocked := word(fields(reply.get("promptFeedback")).get("blockReason")):
            self.reasons[0] = blocked
        found = []
        for position, candidate in enumerate(each(reply.get("candidates"))):
            index = count(candidate.get("index")) or position
            if reason := word(candidate.get("finishReason")):
                self.reasons[index] = reason
            if grounding := fields(candidate.get("groundingMetadata")):
                self._queries |= set(filter(None, words(grounding.get("webSearchQueries")) or ()))
                self._used_maps |= any(
                    "maps" in one for one in each(grounding.get("groundingChunks"))
                )
            if self.detailed:
                found.append((index, _parts(candidate.get("content"))))
        return found


def tier_of(traffic_type: object) -> str | None:
    """Vertex AI's `ON_DEMAND_FLEX` is the Gemini API's `flex`."""
    name = word(traffic_type)
    return name and name.lower().removeprefix("on_demand_").removeprefix("traffic_type_")


class EmbedContent(Exchange):
    operation = "embeddings"

    def read(self, reply: Fields) -> None:
        self.usage = fields(reply.get("usageMetadata"))
        counts = [
            count(fields(fields(one.get("embeddings")).get("statistics")).get("token_count"))
            for one in each(reply.get("predictions"))
        ]
        if counts:
            self.usage = {"promptTokenCount": plus(*counts)}

    def tokens(self, usage: Fields) -> Tokens:
        return Tokens(count(usage.get("promptTokenCount")))


def _open(client: Any, args: Any, kwargs: Any) -> Exchange | None:
    with contained("reading a request of google-genai"):
        given = dict(zip(("http_method", "path", "request_dict"), args, strict=False), **kwargs)
        resource, _, method = given["path"].partition("?")[0].rpartition(":")
        model = resource.rpartition("models/")[2]
        shape: type[Exchange]
        if method in ("generateContent", "streamGenerateContent"):
            shape = GenerateContent
        elif method in ("embedContent", "batchEmbedContents", "predict") and "embed" in model:
            shape = EmbedContent
        else:
            return None
        streamed = method.startswith("stream")

        def read() -> Exchange:
            provider = "gcp.vertex_ai" if client.vertexai else "gcp.gemini"
            service = service_at(client._http_options.base_url, provider)
            return shape(service, fields(given["request_dict"]), model=model, streamed=streamed)

        return or_unread(read, streamed=streamed)
    note_unseen_request()
    return None


def _request(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    if (exchange := _open(client, args, kwargs)) is None:
        return wrapped(*args, **kwargs)
    try:
        with exchange:
            response = wrapped(*args, **kwargs)
        return _settled(exchange, response)
    except BaseException as error:
        exchange.recover(error)
        raise


async def _request_async(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    if (exchange := _open(client, args, kwargs)) is None:
        return await wrapped(*args, **kwargs)
    try:
        async with exchange:
            response = await wrapped(*args, **kwargs)
        return _settled(exchange, response)
    except BaseException as error:
        exchange.recover(error)
        raise


def _settled(exchange: Exchange, response: Any) -> Any:
    exchange.take_reply(decoded(fields(response).get("body")))
    exchange.finish()
    return response


def _request_streamed(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Iterator[Any]:
    with closing(wrapped(*args, **kwargs)) as chunks:
        if (exchange := _open(client, args, kwargs)) is None:
            yield from chunks
            return
        try:
            with exchange:  # the request is sent on the first read
                first = list(islice(chunks, 1))
            yield from Tap(exchange).follow(chain(first, chunks), "closed")
        except BaseException as error:
            exchange.recover(error)
            raise


async def _request_streamed_async(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    if (exchange := _open(client, args, kwargs)) is None:
        return await wrapped(*args, **kwargs)
    try:
        async with exchange:
            chunks = await wrapped(*args, **kwargs)
        return Tap(exchange).follow_async(chunks, "closed")
    except BaseException as error:
        exchange.recover(error)
        raise


def _attempt(wrapped: Any, _client: Any, args: Any, kwargs: Any) -> Any:
    with _Attempt():
        return wrapped(*args, **kwargs)


async def _attempt_async(wrapped: Any, _client: Any, args: Any, kwargs: Any) -> Any:
    with _Attempt():
        return await wrapped(*args, **kwargs)


class _Attempt:
    """An attempt that follows a failed one is a retry."""

    def __enter__(self) -> None:
        self._exchange = sending.get()
        if self._exchange is not None and self._exchange.failure:
            self._exchange.retried(self._exchange.failure)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._exchange is not None and error is not None:
            status = count(getattr(error, "code", None))
            self._exchange.failure = str(status or type(error).__name__)


def _either(source: Fields, camel: str, snake: str) -> Any:
    """The client leaves some nested keys in snake case, which the API also accepts."""
    return source.get(camel) or source.get(snake)


def _tools(tool: Fields) -> list[Part]:
    if "functionDeclarations" not in tool:
        return [messages.tool(kind, None, None, kind) for kind in tool]
    return [
        messages.tool(
            function.get("name"),
            function.get("description"),
            function.get("parameters")
            or _either(function, "parametersJsonSchema", "parameters_json_schema"),
        )
        for function in each(tool["functionDeclarations"])
    ]


def _parts(content: object) -> list[Part]:
    return [_part(part) for part in each(fields(content).get("parts"))]


def _part(part: Fields) -> Part:
    if "text" in part:
        return messages.text(part["text"], "reasoning" if part.get("thought") else "text")
    if call := fields(_either(part, "functionCall", "function_call")):
        return messages.tool_call(call.get("id"), call.get("name"), call.get("args"))
    if result := fields(_either(part, "functionResponse", "function_response")):
        return messages.tool_result(result.get("id"), result.get("response"))
    if data := fields(_either(part, "inlineData", "inline_data")):
        return messages.blob(_either(data, "mimeType", "mime_type"), data.get("data"))
    if file := fields(_either(part, "fileData", "file_data")):
        uri = _either(file, "fileUri", "file_uri")
        return messages.link(uri, _either(file, "mimeType", "mime_type"))
    if code := fields(_either(part, "executableCode", "executable_code")):
        return messages.server_tool_call(None, "code_execution", {"code": code.get("code")})
    if outcome := fields(_either(part, "codeExecutionResult", "code_execution_result")):
        return messages.server_tool_result(None, "code_execution", outcome.get("output"))
    return messages.other(next(iter(part), None))
