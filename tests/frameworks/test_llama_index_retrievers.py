"""LlamaIndex's retrievers are retrievals."""

import json

from llama_index.core import MockEmbedding, QueryBundle, VectorStoreIndex
from llama_index.core.schema import TextNode

import wakeline


async def test_each_search_is_one_retrieval():
    wakeline.instrument(capture_content=True)
    nodes = [TextNode(text="Five days.", id_="d1", metadata={"page": 3})]
    retriever = VectorStoreIndex(nodes, embed_model=MockEmbedding(embed_dim=4)).as_retriever()
    with wakeline.agent("rag") as run:
        assert retriever.retrieve("refunds")[0].text == "Five days."
        assert (await retriever.aretrieve(QueryBundle("refunds")))[0].text == "Five days."
    found = wakeline.inspect(run.id).executions
    assert [(each.kind, each.name) for each in found] == [("retrieval", "VectorIndexRetriever")] * 2
    for each in found:
        assert each.attributes["gen_ai.retrieval.query.text"] == "refunds"
        assert json.loads(each.attributes["gen_ai.retrieval.documents"]) == [
            {"id": "d1", "score": 1.0, "content": "Five days.", "metadata": {"page": 3}}
        ]
