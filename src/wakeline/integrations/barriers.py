"""Keep gates shut in a framework that wakeline cannot follow, as it is too old or has changed.

A tool that has an approval by its name would run there unasked. So while any has one, the
framework's public entrances refuse. Otherwise they do as they always did.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import attrgetter
from types import ModuleType
from typing import Any, NamedTuple

from wakeline.calls import policies
from wakeline.calls.tool_call import ToolCall
from wakeline.integrations.patching import Patches
from wakeline.pipeline import scope
from wakeline.schema.errors import ConfigurationError


def _own_name(tool: Any, args: Any, kwargs: Any) -> object:
    return getattr(tool, "name", None)


def _given_name(_: Any, args: Any, kwargs: Any) -> object:
    return args[0] if args else kwargs.get("name")


class Entrance(NamedTuple):
    module: str
    methods: tuple[str, ...]
    tool: Callable[[Any, Any, Any], object] | None = None  # if it leads to just one


_ENTRANCES = {
    "openai-agents": [Entrance("agents", ("Runner.run", "Runner.run_sync", "Runner.run_streamed"))],
    "langchain": [
        Entrance("langchain_core.tools.base", ("BaseTool.run", "BaseTool.arun"), _own_name)
    ],
    "pydantic-ai": [Entrance("pydantic_ai", ("Agent.iter",))],
    "google-adk": [Entrance("google.adk.runners", ("Runner.run_async", "Runner.run_live"))],
    "strands": [Entrance("strands", ("Agent.stream_async",))],
    "crewai": [
        Entrance("crewai", ("Agent.execute_task", "Agent.aexecute_task")),
        Entrance("crewai", ("Agent.kickoff", "Agent.kickoff_async")),
    ],
    "llama-index": [
        Entrance("llama_index.core.agent.workflow", ("BaseWorkflowAgent.run", "AgentWorkflow.run"))
    ],
    "smolagents": [Entrance("smolagents", ("MultiStepAgent.run",))],
    "agno": [
        Entrance("agno.agent", ("Agent.run", "Agent.arun")),
        Entrance("agno.team", ("Team.run", "Team.arun")),
    ],
    "mcp": [
        Entrance("mcp", ("ClientSession.call_tool",), _given_name),
        Entrance("mcp.server.mcpserver", ("MCPServer.call_tool",), _given_name),
        Entrance("mcp.server.fastmcp", ("FastMCP.call_tool",), _given_name),  # before 2.0
    ],
}


def put_up(patches: Patches, problem: str) -> None:
    def bar(entrance: Entrance, module: ModuleType) -> None:
        def wrapper(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
            tool = entrance.tool and entrance.tool(instance, args, kwargs)
            refuse_if_gated(problem, tool if isinstance(tool, str) else None)
            return wrapped(*args, **kwargs)

        for method in entrance.methods:
            with suppress(AttributeError):  # not every release has each of them
                attrgetter(method)(module)
                patches.wrap(module, method, wrapper)

    for entrance in _ENTRANCES.get(patches.integration, ()):
        patches.when_imported(entrance.module, partial(bar, entrance))


def refuse_if_gated(problem: str, tool: str | None = None) -> None:
    """Raise if this tool has a gate by its name or, when it is not known which will run, if any."""
    gated = policies.gated_names()
    if tool is not None:
        gated = [tool] if tool in gated and not _has_passed_its_gates(tool) else []
    if gated:
        raise ConfigurationError(
            f"wakeline cannot gate {', '.join(map(repr, gated))} here, since {problem}."
            " Or move the options to @wakeline.tool on the tool's function."
        )


def _has_passed_its_gates(tool: str) -> bool:
    outer = scope.current()
    return isinstance(outer, ToolCall) and outer.name == tool and not outer.observed
