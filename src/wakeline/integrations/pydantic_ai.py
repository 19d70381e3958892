"""Pydantic AI, through two capabilities that are added to every run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from pydantic_ai import DeferredToolRequests, ModelResponse, RunContext, ToolReturn
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, Instrumentation
from pydantic_ai.capabilities.abstract import DurableTraits
from pydantic_ai.exceptions import ApprovalRequired, ModelRetry, ToolFailed
from pydantic_ai.toolsets import AbstractToolset, PrefixedToolset, RenamedToolset, WrapperToolset

from wakeline._runtime.faults import contained
from wakeline.calls import exceptions, policies
from wakeline.calls.call import Call
from wakeline.calls.model_call import ModelCall
from wakeline.calls.resumption import Resumption
from wakeline.calls.run_call import INTERRUPTED, RunCall
from wakeline.calls.signatures import Signature
from wakeline.gates import admission, corrections
from wakeline.integrations import framework_calls, stops, timeouts
from wakeline.integrations.models import estimates
from wakeline.integrations.models.fields import count
from wakeline.integrations.patching import Patches
from wakeline.pipeline import conventions, scope
from wakeline.pricing.charges import Charges, PriceExtra
from wakeline.schema import attributes as attr
from wakeline.schema.enums import Kind
from wakeline.schema.errors import ApprovalDenied
from wakeline.schema.rows import Tokens

SCOPE = "pydantic-ai"
# Its usage has genai-prices' names.
_UNITS = (
    "input_audio_tokens",
    "cache_audio_read_tokens",
    "output_audio_tokens",
    "output_image_tokens",
    "cache_write_1h_tokens",
    "web_searches",
)


def patch(patches: Patches) -> None:
    framework_calls.cover(patches, SCOPE)
    # Every run goes through it.
    patches.wrap("pydantic_ai.agent", "Agent.iter", _with_capabilities, gate=True)
    patches.replace("pydantic_ai.toolsets.function", "anyio", timeouts.Anyio)
    for step in ("node_run", "model_request", "tool_execute"):
        handler = f"CombinedCapability.on_{step}_error"
        patches.wrap("pydantic_ai.capabilities.combined", handler, stops.never_handled)
    patches.wrap("pydantic_ai._fallback", "FallbackChain.falls_back", _note_rejection)
    patches.wrap("pydantic_ai._output", "execute_output_function", _with_gates)


def _with_capabilities(wrapped: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    run = WakelineRun(resuming=kwargs.get("deferred_tool_results") is not None)
    capabilities = [*(kwargs.get("capabilities") or ()), run, WakelineCalls()]
    return wrapped(*args, **{**kwargs, "capabilities": capabilities})


@dataclass
class _Added(AbstractCapability[Any]):
    @classmethod
    def get_serialization_name(cls) -> None:
        return None  # it is no part of an agent's spec

    def durable_traits(self) -> DurableTraits:
        return DurableTraits(safe_at_runtime=True)


@dataclass
class WakelineRun(_Added):
    """Outermost, so that what other capabilities do is part of the run."""

    resuming: bool = False

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost", wrapped_by=[Instrumentation])

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        resumption = Resumption(
            ctx.conversation_id if self.resuming else None, resuming=self.resuming
        )
        call = RunCall(
            Kind.AGENT,
            (ctx.agent and ctx.agent.name) or "agent",
            arguments={"prompt": ctx.prompt},
            framework=True,
            resumption=resumption,
            span=framework_calls.own_span(SCOPE, "invoke_agent", "agent run"),
        )
        call.label(conversation_id=None, user_id=ctx.user_id)
        result: Any = None

        async def run() -> Any:
            nonlocal result
            result = await handler()
            if isinstance(result.output, DeferredToolRequests):
                call.ending, resumption.bookmark = INTERRUPTED, ctx.conversation_id
            return result.output

        await framework_calls.traced(call, run)
        return result

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> Any:
        # Only here can the error be changed: what `wrap_run` raises in its place is ignored.
        raise exceptions.stop_behind(error) or error


@dataclass
class WakelineCalls(_Added):
    """Innermost, so that the gates see what the tool will get, and the trace what it raised."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return GatedToolset(toolset)

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: Any, handler: Any
    ) -> Any:
        model = request_context.model
        call = ModelCall(
            model.model_name,
            provider=conventions.provider_named(model.system),
            framework=True,
            span=framework_calls.own_span(SCOPE, "chat"),
        )
        return await framework_calls.traced(
            call, partial(handler, request_context), partial(_read, call)
        )


def _read(call: ModelCall, response: Any) -> None:
    usage = response.usage
    call.response_model = response.model_name
    if response.provider_response_id:
        call.attributes[attr.RESPONSE_ID] = response.provider_response_id
    if usage.input_tokens or usage.output_tokens:  # it reports zeros for unknown
        cached = (usage.cache_read_tokens or None, usage.cache_write_tokens or None)
        call.tokens = Tokens(usage.input_tokens, usage.output_tokens, *cached)
        units = {unit: used for unit in _UNITS if (used := count(getattr(usage, unit, None)))}
        call.price_extra = PriceExtra(response.provider_url, charges=Charges(units=units))
    else:
        estimates.count_delivered(call, response)


async def _note_rejection(wrapped: Any, _chain: object, args: Any, kwargs: Any) -> Any:
    """A `FallbackModel` asks several models in one request. A reply that it rejects is paid for."""
    falls_back, call = await wrapped(*args, **kwargs), scope.open_execution.get()
    reply = args[0] if falls_back and args else None
    if (
        isinstance(reply, ModelResponse)
        and isinstance(call, ModelCall)
        and call.may_enclose("chat")
    ):
        with contained("billing a rejected reply"):
            provider = conventions.provider_named(reply.provider_name)
            rejected = ModelCall(reply.model_name or call.name, provider=provider, framework=True)
            _read(rejected, reply)
            call.reject(rejected)
        await admission.prepare(call)
        admission.admit(call)  # for the next model
    return falls_back


def _with_gates(wrapped: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    """An output function is a tool only if something was declared for its name."""
    schema, *rest = args

    async def call_function(arguments: dict[str, Any], ctx: RunContext[Any]) -> Any:
        own = getattr(schema.function, "__name__", "")
        names = [name for name in (own, ctx.tool_name) if name and policies.named(name)]
        if not names:
            return await schema.call(arguments, ctx)
        signature = Signature(schema.function)
        call = framework_calls.tool_call(
            names[0],
            signature.bind((), arguments),
            returns=signature.returns,
            function=schema.function,
            own_names=tuple(names),
            call_id=ctx.tool_call_id,
        )
        try:
            return await framework_calls.traced_tool(call, partial(schema.call, arguments, ctx))
        except ApprovalDenied as denial:
            raise ModelRetry(str(denial)) from None

    return wrapped(SimpleNamespace(call=call_function), *rest, **kwargs)


def _unwrapped(name: str, tool: Any) -> tuple[Any, list[str], Any]:
    """Follow a tool down its toolsets. Returns it there, each name on the way, and the toolset."""
    names, toolset = [name], getattr(tool, "source_toolset", tool.toolset)
    tool = getattr(tool, "source_tool", tool)
    while True:
        if isinstance(toolset, PrefixedToolset):
            names.append(names[-1].removeprefix(f"{toolset.prefix}_"))
        elif isinstance(toolset, RenamedToolset):
            names.append(toolset.name_map.get(names[-1], names[-1]))
        # A toolset that is built for each run holds it as `_toolset`.
        if inner := getattr(toolset, "wrapped", None) or getattr(toolset, "_toolset", None):
            toolset = inner
        elif hasattr(tool, "source_tool"):  # of combined toolsets
            toolset, tool = tool.source_toolset, tool.source_tool
        else:
            return tool, [*names, getattr(tool, "original_name", None) or name], toolset


def _count_once(call: Call, error: BaseException | None, _: Any) -> None:
    """A call that waits for Pydantic AI's own approval is made again once it has that."""
    if isinstance(error, ApprovalRequired):
        call.billable = False


@dataclass
class GatedToolset(WrapperToolset[Any]):
    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: Any
    ) -> Any:
        source, names, toolset = _unwrapped(name, tool)
        schema = getattr(getattr(source, "call_func", None), "__self__", None)
        call = framework_calls.tool_call(
            name,
            tool_args,
            returns=lambda: Signature(schema.function).returns() if schema else Any,
            tool=schema,
            own_names=tuple(names),
            namespace=(toolset.id,) if toolset.id and toolset.id != "<agent>" else (),
            call_id=ctx.tool_call_id,
            span=framework_calls.own_span(SCOPE, "execute_tool", "running tool"),
        )

        def correct(changes: dict[str, Any]) -> None:
            nonlocal tool_args
            valid = tool.args_validator.validate_python(tool_args | changes)
            tool_args = tool_args | {each: valid[each] for each in changes}

        declared = tool.tool_def.parameters_json_schema
        call.parameters = corrections.Parameters(lambda: declared, correct)
        call.was_vetted = tool.args_validator_func is not None
        call.at_end(partial(_count_once, call))
        try:
            result = await framework_calls.traced_tool(
                call, lambda: self.wrapped.call_tool(name, tool_args, ctx, tool)
            )
        except ApprovalDenied as denial:
            raise ToolFailed(str(denial)) from None
        if call.changes and isinstance(result, ToolReturn):
            noted = corrections.with_note(result.return_value, call.changes)
            return replace(result, return_value=noted)
        return corrections.with_note(result, call.changes)
