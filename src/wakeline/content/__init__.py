"""Users' values as telemetry may keep them: bounded, masked JSON, or a keyed digest."""
