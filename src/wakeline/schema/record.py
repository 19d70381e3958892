"""The base of the public records. It needs pydantic, so the hot path never imports it."""

from datetime import UTC, datetime, timedelta

from pydantic import BaseModel, ConfigDict

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


def moment(ns: int) -> datetime:
    return _EPOCH + timedelta(microseconds=ns // 1000)
