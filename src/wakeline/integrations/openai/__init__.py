from wakeline.integrations.openai.client import patch

__all__ = ["patch"]
