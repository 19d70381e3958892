"""The traits of each framework and instrumentor. They hold from `import wakeline` on."""

from wakeline.pipeline.traits import Meaning, Traits, known

LIBRARIES = {
    "openai-agents": Traits(
        exceptions={
            f"agents.{guarded}GuardrailTripwireTriggered": Meaning.GUARDRAIL
            for guarded in ("Input", "Output", "ToolInput", "ToolOutput")
        },
        tool_modules=("agents.",),
        tool_functions={
            "agents.FunctionTool": (
                "on_invoke_tool._invoke_tool_impl.the_func",
                "on_invoke_tool._invoke_tool_impl(json)",
                "on_invoke_tool(json)",
            )
        },
        injected_types=("RunContextWrapper", "ToolContext"),
    ),
    "langchain": Traits(
        provider_aliases={
            "amazon_bedrock": "aws.bedrock",
            "bedrock_converse": "aws.bedrock",
            "google_genai": "gcp.gemini",
            "google_vertexai": "gcp.vertex_ai",
        },
        ai_attributes=("langsmith.",),
        tool_modules=("langchain_core.",),
        tool_functions={
            "langchain_core.StructuredTool": ("func coroutine",),
            "langchain_core.Tool": ("func coroutine",),
            "langchain_core.BaseTool": ("_run _arun",),
        },
        injected_types=(
            *("ToolRuntime", "RunnableConfig"),
            *(r"\w*CallbackManagerForToolRun", r"Injected\w+"),
        ),
        # With brackets, `InjectedState` names one field.
        supplied_types=("InjectedToolArg", r"InjectedState(\(| object)"),
    ),
    "langgraph": Traits(
        exceptions={
            "langgraph.GraphBubbleUp": Meaning.PAUSE,
            "langgraph.GraphDrained": Meaning.PAUSE,
            "langgraph.GraphInterrupt": Meaning.PAUSE,
            "langgraph.NodeInterrupt": Meaning.PAUSE,
            "langgraph.ParentCommand": Meaning.NORMAL,
        }
    ),
    "pydantic-ai": Traits(
        exceptions={
            "pydantic_ai.ApprovalRequired": Meaning.PAUSE,
            "pydantic_ai.CallDeferred": Meaning.PAUSE,
            "pydantic_ai.RetryModelRequest": Meaning.NORMAL,
            "pydantic_ai.SkipModelRequest": Meaning.NORMAL,
            "pydantic_ai.SkipToolExecution": Meaning.NORMAL,
            "pydantic_ai.SkipToolValidation": Meaning.NORMAL,
        },
        ai_scopes=("pydantic-ai",),
        ai_attributes=("pydantic_ai.",),
        tool_modules=("pydantic_ai.",),
        tool_functions={
            "pydantic_ai.Tool": ("function_schema.function function",),
            "pydantic_ai.FunctionSchema": ("function",),
        },
        registering_packages=("pydantic_ai",),
        injected_types=("RunContext",),
    ),
    "google-adk": Traits(
        exceptions={"google.NodeInterruptedError": Meaning.PAUSE},
        ai_scopes=("gcp.vertex.agent", "google.adk"),
        ai_attributes=("gcp.vertex.agent.", "adk."),
        tool_modules=("google.adk.",),
        tool_functions={"google.FunctionTool": ("func",)},
        injected_types=("ToolContext",),
        injected_names=("tool_context",),
    ),
    "strands": Traits(
        exceptions={"strands.InterruptException": Meaning.PAUSE},
        ai_scopes=("strands.",),
        tool_modules=("strands.",),
        tool_functions={"strands.DecoratedFunctionTool": ("_tool_func",)},
        injected_types=("ToolContext",),
    ),
    "crewai": Traits(
        tool_modules=("crewai.tools.",),
        tool_functions={
            "crewai.Tool": ("func",),
            "crewai.BaseTool": ("_run _arun",),
            "crewai.CrewStructuredTool": ("func",),
        },
    ),
    "llama-index": Traits(
        exceptions={
            "workflows.WaitingForEvent": Meaning.PAUSE,
            "workflows.WorkflowCancelledByUser": Meaning.CANCELLATION,
        },
        tool_modules=("llama_index.core.tools.",),
        tool_functions={"llama_index.FunctionTool": ("_real_fn _fn _async_fn",)},
        injected_types=(r"workflows\.[\w.]*Context",),
    ),
    "smolagents": Traits(
        tool_modules=("smolagents.tools",),
        tool_functions={"smolagents.Tool": ("forward.tool_function", "forward")},
    ),
    "agno": Traits(
        exceptions={"agno.RunCancelledException": Meaning.CANCELLATION},
        tool_modules=("agno.tools.function",),
        tool_functions={"agno.Function": ("entrypoint",)},
        injected_types=(r"agno\.[\w.]*(Agent|Team|FunctionCall)",),
    ),
    "mcp": Traits(
        ai_scopes=("mcp-python-sdk", "fastmcp"),
        ai_attributes=("mcp.",),
        tool_functions={"mcp.Tool": ("fn",), "fastmcp.FunctionTool": ("fn",)},
        registering_packages=("mcp", "fastmcp"),
        injected_types=(r"mcp\.[\w.]*Context",),
        label_attributes=("mcp.method.name", "mcp.session.id", "mcp.protocol.version"),
    ),
    "anthropic": Traits(
        tool_functions={"anthropic.BaseFunctionTool": ("func _func_with_validate",)}
    ),
    "litellm": Traits(
        provider_aliases={
            "azure_ai": "azure.ai.inference",
            "cohere_chat": "cohere",
            "fireworks_ai": "fireworks",
            "text-completion-openai": "openai",
            "together_ai": "together",
            "vertex_ai_beta": "gcp.vertex_ai",
        },
        ai_scopes=("litellm",),
    ),
    "openllmetry": Traits(
        ai_attributes=("traceloop.",),
        content_attributes=("traceloop.entity.input", "traceloop.entity.output"),
    ),
    "langfuse": Traits(ai_attributes=("langfuse.",)),
    "vercel-ai": Traits(ai_attributes=("ai.",)),
}

for _traits in LIBRARIES.values():
    known.add(_traits)
