"""`langchain_core`, which loads its parts on first use."""

from functools import partial

from wakeline.integrations import native
from wakeline.integrations.langchain import models, tools
from wakeline.integrations.patching import Patches


def patch(patches: Patches) -> None:
    native.cover(patches, "langchain")
    for name, patch_module in (
        ("tools.base", tools.patch),
        ("language_models.chat_models", models.patch_chat_models),
        ("language_models.llms", models.patch_text_models),
    ):
        patches.when_imported(f"langchain_core.{name}", partial(patch_module, patches))
