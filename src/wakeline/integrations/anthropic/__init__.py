from wakeline.integrations.anthropic.client import patch

__all__ = ["patch"]
