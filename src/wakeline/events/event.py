"""The record that subscribers receive. It needs pydantic, so it is imported on first use."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Generic

from pydantic import AfterValidator, AwareDatetime
from typing_extensions import TypeVar

from wakeline.schema.frozen import FrozenDict
from wakeline.schema.labels import EMPTY
from wakeline.schema.record import Record

Data = TypeVar("Data", bound=Mapping[str, Any], default=Mapping[str, Any], covariant=True)


class Event(Record, Generic[Data]):
    """Something that has just happened. `wakeline.schema.events` has the data of each kind.

    The ids are `None` outside a run, or where no span is recorded.
    """

    kind: str
    timestamp: AwareDatetime
    run_id: str | None = None
    conversation_id: str | None = None
    agent: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    labels: Annotated[Mapping[str, str], AfterValidator(FrozenDict)] = EMPTY
    data: Annotated[Data, AfterValidator(FrozenDict)]


def json_line(event: Event) -> str:
    """In ASCII, so that it is one line in any encoding and a terminal obeys none of it."""
    return json.dumps(event.model_dump(mode="json"), separators=(",", ":")) + "\n"
