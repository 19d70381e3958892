"""Amazon Bedrock through boto3: Converse, and the usage of InvokeModel."""

from collections.abc import Iterator
from typing import Any

from wakeline._runtime.faults import contained
from wakeline.calls.model_call import note_unseen_request
from wakeline.integrations.models import messages
from wakeline.integrations.models.exchange import Exchange, Setting, Unread, or_unread, sending
from wakeline.integrations.models.fields import (
    Fields,
    count,
    each,
    fields,
    number,
    plus,
    word,
    words,
)
from wakeline.integrations.models.http import decoded
from wakeline.integrations.models.messages import Part, Prompt
from wakeline.integrations.models.services import service_at
from wakeline.integrations.models.streams import TAP, Tap, notice_close, tap_of
from wakeline.integrations.patching import Patches
from wakeline.integrations.wire.transfers import enclosing, join
from wakeline.schema import attributes
from wakeline.schema.rows import Tokens

_COUNTS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
_HEADERS = ("input", "output", "cache-read-input", "cache-write-input")
_MEDIA = ("image", "document", "video", "audio")


def patch(patches: Patches) -> None:
    patches.wrap("botocore.client", "BaseClient._make_api_call", _call)
    patches.wrap("botocore.endpoint", "Endpoint._get_response", _attempt)
    patches.wrap("botocore.eventstream", "EventStream.__iter__", _iterate)
    patches.wrap("botocore.eventstream", "EventStream.close", notice_close)


class Converse(Exchange):
    api: str | None = "default"
    settings = (
        Setting("maxTokens", attributes.MAX_TOKENS, count),
        Setting("temperature", attributes.TEMPERATURE, number),
        Setting("topP", attributes.TOP_P, number),
        Setting("stopSequences", attributes.STOP_SEQUENCES, words),
    )

    def options(self, request: Fields) -> Fields:
        return fields(request.get("inferenceConfig"))

    def prompt(self, request: Fields) -> Prompt | None:
        tools = each(fields(request.get("toolConfig")).get("tools"))
        return Prompt(
            [
                messages.message(message.get("role"), _parts(message.get("content")))
                for message in each(request.get("messages"))
            ],
            _parts(request.get("system")),
            [_tool(fields(tool["toolSpec"])) for tool in tools if "toolSpec" in tool],
        )

    def read(self, reply: Fields) -> None:
        self.usage = fields(reply.get("usage")) or self.usage
        self.tier = fields(reply.get("serviceTier")).get("type")
        if reason := word(reply.get("stopReason")):
            self.reasons[0] = reason
        if self.detailed and (said := fields(fields(reply.get("output")).get("message"))):
            self.answers[0] = _parts(said.get("content"))

    def add(self, chunk: Fields) -> bool:
        if last := chunk.get("messageStop") or chunk.get("metadata"):
            self.read(fields(last))
            self.complete = bool(self.usage and self.reasons)
        elif self.detailed:
            event = fields(chunk.get("contentBlockDelta") or chunk.get("contentBlockStart"))
            index, delta = count(event.get("contentBlockIndex")), fields(event.get("delta"))
            draft = self.draft()
            if "toolUse" in (start := fields(event.get("start"))):
                draft.put(index, _part(start))
            draft.write(index, delta.get("text"))
            draft.write(index, fields(delta.get("toolUse")).get("input"), "tool_call")
            draft.write(index, fields(delta.get("reasoningContent")).get("text"), "reasoning")
            self.say(delta.get("text"))
        return True

    def tokens(self, usage: Fields) -> Tokens:
        fresh, output, read, written = (count(usage.get(key)) for key in _COUNTS)
        return Tokens(plus(fresh, read, written), output, read, written)


class InvokeModel(Converse):
    """Each model has a body of its own, which is left unread. Bedrock adds the usage to it."""

    def prompt(self, request: Fields) -> None:
        return None

    def read(self, reply: Fields) -> None:
        headers = fields(fields(reply.get("ResponseMetadata")).get("HTTPHeaders"))
        counts = (headers.get(f"x-amzn-bedrock-{name}-token-count", "") for name in _HEADERS)
        self.usage = {key: int(n) for key, n in zip(_COUNTS, counts, strict=True) if n.isdecimal()}

    def written_in(self, chunk: Fields) -> object:
        return decoded(fields(chunk.get("chunk")).get("bytes"))

    def add(self, chunk: Fields) -> bool:
        data = fields(chunk.get("chunk")).get("bytes") or b""
        if b'"amazon-bedrock-invocationMetrics"' in data:
            metrics = fields(fields(decoded(data)).get("amazon-bedrock-invocationMetrics"))
            self.usage = {key: metrics.get(key.removesuffix("s") + "Count") for key in _COUNTS}
        return True


class InvokeEmbeddings(InvokeModel):
    operation = "embeddings"
    api = None


_OPERATIONS: dict[str, type[Exchange]] = {
    "Converse": Converse,
    "ConverseStream": Converse,
    "InvokeModel": InvokeModel,
    "InvokeModelWithResponseStream": InvokeModel,
}
# By service: the other operations that put a model to work
_UNREAD = {
    "bedrock-runtime": ("StartAsyncInvoke", "ApplyGuardrail", "InvokeGuardrailChecks"),
    "bedrock-agent-runtime": (
        *("InvokeAgent", "InvokeInlineAgent", "InvokeFlow", "StartFlowExecution", "Rerank"),
        *("RetrieveAndGenerate", "RetrieveAndGenerateStream", "AgenticRetrieveStream"),
        *("GenerateQuery", "OptimizePrompt"),
    ),
    "bedrock-agentcore": ("InvokeHarness", "Evaluate", "StartBatchEvaluation"),
    "bedrock-data-automation-runtime": ("InvokeDataAutomation", "InvokeDataAutomationAsync"),
    "bedrock": ("CreateModelInvocationJob", "CreateModelCustomizationJob", "CreateEvaluationJob"),
}
_PAID = frozenset(_OPERATIONS).union(*_UNREAD.values())


def _open(client: Any, args: Any) -> Exchange | None:
    with contained("reading a request of boto3"):
        name = client.meta.service_model.service_name
        if args[0] in _UNREAD.get(name, ()):
            return or_unread(_unread_request, client, *args)
        if name != "bedrock-runtime" or args[0] not in _OPERATIONS:
            return None
        return or_unread(_read_request, client, *args, streamed=args[0].endswith("Stream"))
    note_unseen_request()
    return None


def _unread_request(client: Any, _operation: str, request: Fields) -> Exchange:
    service = service_at(client.meta.endpoint_url, "aws.bedrock")
    exchange = Unread(service, request, model=request.get("modelId"))
    join(exchange, enclosing(exchange.operation))
    return exchange


def _read_request(client: Any, operation: str, request: Fields) -> Exchange:
    model, shape = request.get("modelId"), _OPERATIONS[operation]
    if shape is InvokeModel:
        shape = InvokeEmbeddings if "embed" in str(model) else shape
        body = request.get("body")
        request = fields(decoded(body if isinstance(body, str | bytes) else None))
    service = service_at(client.meta.endpoint_url, "aws.bedrock")
    return shape(service, request, model=model, streamed=operation.endswith("Stream"))


def _call(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    if not args or args[0] not in _PAID or (exchange := _open(client, args)) is None:
        return wrapped(*args, **kwargs)
    try:
        with exchange:
            try:
                reply = wrapped(*args, **kwargs)
            except Exception as error:
                _read_metadata(exchange, getattr(error, "response", None))
                raise
        _read_metadata(exchange, reply)
        with contained("reading a reply"):
            if exchange.streamed:
                setattr(reply.get("stream") or reply["body"], TAP, Tap(exchange))
                return reply
            exchange.take_reply(reply)
        exchange.finish()
        return reply
    except BaseException as error:
        exchange.recover(error)
        raise


def _attempt(wrapped: Any, _endpoint: Any, args: Any, kwargs: Any) -> Any:
    """botocore sends on urllib3, below the libraries in which the wire sees a retry."""
    exchange = sending.get()
    # On the way it may also ask another service, for credentials.
    if not (exchange and exchange.at_work and args[1:] and args[1].name in _PAID):
        return wrapped(*args, **kwargs)
    exchange.attempt()
    reply, exchange.attempt_error = wrapped(*args, **kwargs)
    exchange.attempt_status = getattr(reply[0], "status_code", None) if reply else None
    return reply, exchange.attempt_error


def _read_metadata(exchange: Exchange, reply: object) -> None:
    metadata = fields(fields(reply).get("ResponseMetadata"))
    exchange.response_id = metadata.get("RequestId")
    for _ in range(count(metadata.get("RetryAttempts")) or 0):
        exchange.retried("botocore")  # it counts its retries, and keeps no reasons


def _iterate(wrapped: Any, stream: Any, args: Any, kwargs: Any) -> Any:
    events = wrapped(*args, **kwargs)
    return events if (tap := tap_of(stream)) is None else _pulled(tap, events)


def _pulled(tap: Tap, events: Iterator[Any]) -> Iterator[Any]:
    # Leaving this loop does not end the stream, which a second loop may take up.
    yield from iter(lambda: tap.pull(events.__next__), None)


def _tool(spec: Fields) -> Part:
    schema = fields(spec.get("inputSchema")).get("json")
    return messages.tool(spec.get("name"), spec.get("description"), schema)


def _parts(content: object) -> list[Part]:
    return [_part(block) for block in each(content) if "cachePoint" not in block]


def _part(block: Fields) -> Part:
    kind, value = next(iter(block.items()), (None, None))
    inner = fields(value)
    match kind:
        case "text":
            return messages.text(value)
        case "json":
            return {"type": "json", "content": value}
        case "toolUse":
            return messages.tool_call(inner.get("toolUseId"), inner.get("name"), inner.get("input"))
        case "toolResult":
            return messages.tool_result(inner.get("toolUseId"), _parts(inner.get("content")))
        case "reasoningContent":
            return messages.text(fields(inner.get("reasoningText")).get("text"), "reasoning")
        case "citationsContent":
            pieces = (word(piece.get("text")) or "" for piece in each(inner.get("content")))
            return messages.text("".join(pieces))
        case str() if kind in _MEDIA:
            source = fields(inner.get("source"))
            family = "application" if kind == "document" else kind
            mime_type = f"{family}/{inner.get('format')}"
            if place := fields(source.get("s3Location")):
                return messages.link(place.get("uri"), mime_type)
            return messages.blob(mime_type, source.get("bytes"))
    return messages.other(kind)
