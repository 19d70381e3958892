"""Warn of a gate by name beside a framework whose tool calls wakeline cannot see."""

import sys

from wakeline._runtime.faults import warn_once
from wakeline.calls import policies
from wakeline.integrations import registry

# The modules of agent frameworks, with or without an integration
FRAMEWORKS = (
    *("agents.run", "langchain_core.tools", "pydantic_ai", "google.adk", "strands", "mcp"),
    *("crewai", "llama_index.core", "smolagents", "agno", "autogen", "autogen_agentchat"),
    *("semantic_kernel", "agent_framework", "haystack", "dspy", "camel", "claude_agent_sdk"),
)


def check() -> None:
    if not (gated := policies.gated_names()):
        return
    for module in FRAMEWORKS:
        if module in sys.modules and not registry.follows(module):
            for name in gated:
                warn_once(
                    ("unfollowed", module, name),
                    "The gate on the tool %r does not hold in %s, which this program uses and"
                    " wakeline is not following. Name its integration in instrument(), if it has"
                    " one, or decorate the tool's function with wakeline.tool.",
                    name,
                    module.removesuffix(".run").removesuffix(".tools"),
                )
