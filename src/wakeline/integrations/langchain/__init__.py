"""LangChain and LangGraph.

A callback handler cannot make a span current, wait for an approval without blocking, or answer
for a tool that has already run. So the calls themselves are wrapped, and nothing is kept between
a start and an end.
"""

from wakeline.integrations.langchain.core import patch

__all__ = ["patch"]
