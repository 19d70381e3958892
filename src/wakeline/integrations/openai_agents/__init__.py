"""The OpenAI Agents SDK.

Its trace processors cannot stop a call and fall silent when its tracing is off, so the runner's
own steps are wrapped. The SDK's tracing is left as it is.
"""

from wakeline.integrations.openai_agents.runner import patch

__all__ = ["patch"]
