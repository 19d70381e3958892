"""Read other people's spans: the GenAI conventions, in any edition, and OpenInference.

The names that start with `ai.` are those of the Vercel AI SDK before its version 7.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from wakeline.pipeline.traits import known
from wakeline.schema import attributes as attr
from wakeline.schema.enums import Kind
from wakeline.schema.rows import Tokens

Attributes: TypeAlias = Mapping[str, Any]

_OPERATIONS = {
    "chat": "chat",
    "generate_content": "generate_content",
    "text_completion": "text_completion",
    "completion": "text_completion",
    "embeddings": "embeddings",
    "embedding": "embeddings",
    "llm": "chat",
    "dogenerate": "chat",
    "dostream": "chat",
    "doembed": "embeddings",
}
_KINDS = {
    **dict.fromkeys(_OPERATIONS, Kind.MODEL),
    "execute_tool": Kind.TOOL,
    "tool": Kind.TOOL,
    "invoke_agent": Kind.AGENT,
    "agent": Kind.AGENT,
    "invoke_workflow": Kind.WORKFLOW,
    "guardrail": Kind.GUARDRAIL,
    "toolcall": Kind.TOOL,
    **dict.fromkeys(("generatetext", "streamtext", "generateobject", "streamobject"), Kind.AGENT),
}
_NAMES = {
    Kind.TOOL: (attr.TOOL_NAME, "tool.name", "ai.toolCall.name"),
    Kind.AGENT: (attr.AGENT_NAME, "agent.name", "ai.telemetry.functionId"),
    Kind.WORKFLOW: (attr.WORKFLOW_NAME, attr.AGENT_NAME),
    Kind.GUARDRAIL: (),
}
# What earlier editions, OpenInference and several libraries alike call a provider
_ALIASES = {
    "aws.bedrock": ("aws", "bedrock", "amazon-bedrock"),
    "azure.ai.inference": ("az.ai.inference",),
    "azure.ai.openai": ("az.ai.openai", "azure"),
    "gcp.gemini": ("gemini",),
    "gcp.gen_ai": ("google",),
    "gcp.vertex_ai": ("vertex_ai", "vertexai"),
    "mistral_ai": ("mistral", "mistralai"),
    "x_ai": ("xai",),
}
_PROVIDERS = {alias: name for name, aliases in _ALIASES.items() for alias in aliases}
# For each field of `Tokens`: today's name, then its aliases. They are never added together.
_COUNTS = (
    (attr.INPUT_TOKENS, "gen_ai.usage.prompt_tokens", "llm.token_count.prompt", "ai.usage.tokens"),
    (attr.OUTPUT_TOKENS, "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    (
        attr.CACHE_READ_TOKENS,
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.cachedInputTokens",
    ),
    (
        attr.CACHE_WRITE_TOKENS,
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "llm.token_count.prompt_details.cache_write",
        "ai.usage.inputTokenDetails.cacheWriteTokens",
    ),
    (
        attr.REASONING_TOKENS,
        "gen_ai.usage.reasoning_tokens",
        "llm.token_count.completion_details.reasoning",
        "ai.usage.reasoningTokens",
    ),
)
# Whatever a backend might add up, in anybody's spelling.
USAGE_PREFIXES = (
    "gen_ai.usage.",
    "gen_ai.aggregated_usage.",
    "llm.token_count.",
    "llm.usage.",
    "ai.usage.",
    "llm.cost.",
    "operation.cost",
    attr.COST,
)


def text(attributes: Attributes, *names: str) -> str | None:
    """The first of these attributes that has some."""
    for name in names:
        if (value := attributes.get(name)) and isinstance(value, str):
            return value
    return None


def _role(attributes: Attributes) -> str:
    names = (attr.OPERATION, attr.OPENINFERENCE_KIND, "llm.request.type")
    operation = text(attributes, "ai.operationId") or ""  # as in ai.streamText.doStream
    return (text(attributes, *names) or operation.rpartition(".")[2]).lower()


def kind_of(attributes: Attributes) -> Kind | None:
    if role := _role(attributes):
        return _KINDS.get(role)
    # The first editions named no operation.
    is_model = attr.REQUEST_MODEL in attributes and "gen_ai.system" in attributes
    return Kind.MODEL if is_model else None


def operation_of(attributes: Attributes) -> str:
    return _OPERATIONS.get(_role(attributes), "chat")


def name_of(kind: Kind, attributes: Attributes, span_name: str) -> str:
    if kind is Kind.MODEL:
        return _request_model(attributes) or response_model_of(attributes) or "unknown"
    return text(attributes, *_NAMES[kind]) or span_name.removeprefix(f"{_role(attributes)} ")


def _request_model(attributes: Attributes) -> str | None:
    if model := text(attributes, attr.REQUEST_MODEL, "ai.model.id"):
        return model
    with suppress(ValueError, AttributeError, RecursionError):
        names = ("llm.invocation_parameters", "embedding.invocation_parameters")
        return text(json.loads(text(attributes, *names) or "{}"), "model", "model_name")
    return None


def response_model_of(attributes: Attributes) -> str | None:
    return text(attributes, attr.RESPONSE_MODEL, "llm.model_name", "embedding.model_name")


def provider_of(attributes: Attributes) -> str | None:
    if with_api := text(attributes, "ai.model.provider"):  # as in openai.chat
        return provider_named(with_api.partition(".")[0])
    names = (attr.PROVIDER, "gen_ai.system", "llm.provider", "llm.system")
    return provider_named(text(attributes, *names))


def provider_named(name: str | None) -> str | None:
    """As the conventions spell it today."""
    word = name and name.lower()
    return word and (_PROVIDERS.get(word) or known.all.provider_aliases.get(word, word))


def tokens_of(attributes: Attributes) -> Tokens | None:
    tokens = Tokens._make(_count(attributes, names) for names in _COUNTS)
    if tokens.input is None and tokens.output is None:
        return None
    if not tokens.total and attr.COST not in attributes:  # zeros are a way to say nothing
        return None
    cached = (tokens.cache_read or 0) + (tokens.cache_write or 0)
    if tokens.input is not None and cached > tokens.input:  # so it was counted without them
        return tokens._replace(input=tokens.input + cached)
    return tokens


def _count(attributes: Attributes, names: tuple[str, ...]) -> int | None:
    for name in names:
        value = attributes.get(name)
        if type(value) in (int, float, str):
            with suppress(ValueError, OverflowError):
                if 0 <= (count := int(value)) < 2**53:  # type: ignore[arg-type]
                    return count
    return None
