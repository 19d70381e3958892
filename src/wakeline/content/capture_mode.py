"""Whether content is recorded, and where: from an argument, else from the environment."""

import os
from typing import NamedTuple

from wakeline._runtime.faults import warn_once
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.limits import NO, YES

OWN_VARIABLE = "WAKELINE_CAPTURE_CONTENT"
STANDARD_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class ContentMode(NamedTuple):
    on_spans: bool = False
    in_events: bool = False


_MODES = {
    **dict.fromkeys(("no_content", *NO), ContentMode()),
    **dict.fromkeys(("span_only", *YES), ContentMode(on_spans=True)),
    "event_only": ContentMode(in_events=True),
    "span_and_event": ContentMode(on_spans=True, in_events=True),
}
_VALID = "true, false, NO_CONTENT, SPAN_ONLY, EVENT_ONLY or SPAN_AND_EVENT"


def content_mode(given: object) -> ContentMode:
    own = os.environ.get(OWN_VARIABLE, "").strip() or None
    for source, value in ("capture_content", given), (OWN_VARIABLE, own):
        if value is not None:
            if (mode := _mode(value)) is None:
                raise ConfigurationError(f"{source} must be {_VALID}, not {value!r}")
            return mode
    # Other libraries read this variable too, so a value that we do not know is no reason to fail.
    standard = os.environ.get(STANDARD_VARIABLE, "").strip() or "no_content"
    if (mode := _mode(standard)) is None:
        message = "%s should be %s, not %r; content stays off."
        warn_once(STANDARD_VARIABLE, message, STANDARD_VARIABLE, _VALID, standard)
    return mode or ContentMode()


def _mode(value: object) -> ContentMode | None:
    return _MODES.get(str(value).strip().lower().replace("-", "_"))
