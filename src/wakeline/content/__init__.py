"""Users' values as telemetry may keep them: bounded, masked JSON, or a keyed digest."""

from wakeline.content.digests import digest
from wakeline.content.rendering import redacted, render, render_recurring, render_text, shown

__all__ = ["digest", "redacted", "render", "render_recurring", "render_text", "shown"]
