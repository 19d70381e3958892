"""LangChain and LangGraph.

A callback handler cannot make a span current, wait for an approval without blocking, or answer
for a tool that has already run. So the calls themselves are wrapped, and nothing is kept between
a start and an end.
"""

from functools import partial

from wakeline.integrations import framework_calls
from wakeline.integrations.langchain import base_tool, error_layers, language_models, retrievers
from wakeline.integrations.patching import Patches


def patch(patches: Patches) -> None:
    """`langchain_core` loads its parts on first use."""
    framework_calls.cover(patches, "langchain")
    error_layers.patch(patches)
    for name, patch_module in (
        ("tools.base", base_tool.patch),
        ("retrievers", retrievers.patch),
        ("language_models.chat_models", language_models.patch_chat_models),
        ("language_models.llms", language_models.patch_text_models),
    ):
        patches.when_imported(f"langchain_core.{name}", partial(patch_module, patches))
