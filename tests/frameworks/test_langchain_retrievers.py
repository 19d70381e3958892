"""LangChain's retrievers are retrievals."""

import json

import pytest
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever

import wakeline


class Handbook(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        if not query:
            raise LookupError
        return [Document("Five days.", id="d1", metadata={"page": 3})]


class Overriding(Handbook):
    def invoke(self, input, config=None, **options):
        return super().invoke(input, config, **options)


@pytest.mark.parametrize("kind", [Handbook, Overriding])
async def test_each_search_is_one_retrieval(kind):
    wakeline.instrument(capture_content=True)
    retriever = kind(name="handbook")
    with wakeline.agent("rag") as run:
        assert (retriever | len).invoke("refunds") == 1
        assert (await retriever.ainvoke(input="refunds"))[0].id == "d1"
        with pytest.raises(LookupError):
            retriever.invoke("")
    *found, failed = wakeline.inspect(run.id).executions
    assert [(each.kind, each.name) for each in found] == [("retrieval", "handbook")] * 2
    assert failed.error_type == "LookupError"
    for each in found:
        assert each.attributes["gen_ai.retrieval.query.text"] == "refunds"
        assert json.loads(each.attributes["gen_ai.retrieval.documents"]) == [
            {"id": "d1", "content": "Five days.", "metadata": {"page": 3}}
        ]
