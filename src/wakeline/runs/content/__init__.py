"""Users' values as telemetry may keep them: bounded, masked JSON, or a keyed digest."""

from wakeline.runs.content.digests import digest
from wakeline.runs.content.rendering import redacted, render, render_recurring, render_text

__all__ = ["digest", "redacted", "render", "render_recurring", "render_text"]
