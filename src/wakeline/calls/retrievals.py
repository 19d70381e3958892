"""A search of a data source for documents."""

from collections.abc import Sequence
from functools import partial

from opentelemetry.trace import SpanKind

from wakeline._runtime.settings import settings
from wakeline.calls.call import Call
from wakeline.content import rendering
from wakeline.schema import attributes as attr
from wakeline.schema.enums import Kind


def retrieval_call(name: str, query: object = None) -> Call:
    """A list that its function returns is taken for the documents."""
    call = Call(Kind.RETRIEVAL, name)
    call.span_kind = SpanKind.CLIENT
    if isinstance(query, str) and settings.content_on_spans:
        call.attributes[attr.RETRIEVAL_QUERY] = rendering.render_text(query)
    call.at_end(partial(_read_result, call))
    return call


def _read_result(call: Call, _: BaseException | None, result: object) -> None:
    if isinstance(result, list | tuple) and attr.RETRIEVAL_COUNT not in call.attributes:
        record_documents(call, result)


def record_documents(call: Call, documents: Sequence[object]) -> None:
    call.attributes[attr.RETRIEVAL_COUNT] = len(documents)
    if settings.content_on_spans:
        call.capture(attr.RETRIEVAL_DOCUMENTS, [_document(each) for each in documents])


def _document(found: object) -> object:
    match found:
        case str():
            return {"content": found}
        case tuple((document, float(score))):
            return {"content": document, "score": score}
    return found
