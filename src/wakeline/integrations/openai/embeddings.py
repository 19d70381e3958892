"""Embeddings. The conventions give them no content."""

from wakeline.integrations.models.exchange import Exchange, Setting
from wakeline.integrations.models.fields import Fields, count, fields, items
from wakeline.schema import attributes
from wakeline.schema.rows import Tokens


class Embeddings(Exchange):
    operation = "embeddings"
    api = "embeddings"
    settings = (Setting("dimensions", attributes.EMBEDDING_DIMENSIONS, count),)
    is_read = False

    def read(self, reply: Fields) -> None:
        self.is_read, self.response_model = True, reply.get("model")
        self.usage = fields(reply.get("usage"))
        for first in items(reply.get("data"))[:1]:
            if vector := items(fields(first).get("embedding")):
                self.call.attributes[attributes.EMBEDDING_DIMENSIONS] = len(vector)

    def tokens(self, usage: Fields) -> Tokens:
        return Tokens(count(usage.get("prompt_tokens", usage.get("total_tokens"))))
