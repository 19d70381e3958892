"""The base of the public records. It needs pydantic, so the hot path never imports it."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from enum import Enum
from functools import singledispatch
from typing import Any

from pydantic import BaseModel, ConfigDict

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def to_row(self) -> dict[str, Any]:
        """The fields as flat columns, such as `usage.input`, for a data frame.

        Example: `pandas.DataFrame(run.to_row() for run in wakeline.list_runs())`
        """
        return dict(_columns("", self.model_dump()))


def _columns(prefix: str, fields: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _columns(f"{prefix}{name}.", value)
        else:
            yield f"{prefix}{name}", value.value if isinstance(value, Enum) else value


@singledispatch
def as_html(result: object) -> str | None:
    """`reports.notebook` registers the drawings. Given None, a notebook shows the `repr`."""
    return None


class Drawn:
    """A result that a notebook shows as HTML."""

    def _repr_html_(self) -> str | None:
        return as_html(self)


def moment(ns: int) -> datetime:
    return _EPOCH + timedelta(microseconds=ns // 1000)
