"""LangChain's retrievers, whoever calls them."""

from types import ModuleType
from typing import Any

from wakeline.integrations.patching import Patches
from wakeline.plugins import Retrieval


def patch(patches: Patches, module: ModuleType) -> None:
    for method in "invoke", "ainvoke":
        patches.wrap_overrides(module.BaseRetriever, method, _retrieve)


def _retrieve(wrapped: Any, retriever: Any, args: Any, kwargs: Any) -> Any:
    name = getattr(retriever, "name", None) or type(retriever).__name__
    retrieval = Retrieval(name, query=args[0] if args else kwargs.get("input"))

    def read(found: Any) -> None:
        retrieval.documents([_document(each) for each in found or ()])

    return retrieval.wrap(wrapped, read)(*args, **kwargs)


def _document(found: Any) -> object:
    if not hasattr(found, "page_content"):  # nothing makes a retriever return a `Document`
        return found
    return {"id": found.id, "content": found.page_content, "metadata": found.metadata}
