"""The OpenAI Agents SDK on Chat Completions, with its own tracing switched off."""

from functools import partial

import agents

from tests.frameworks.drivers import openai_agents as sdk

_UNTRACED = agents.RunConfig(tracing_disabled=True)

tool = sdk.tool
agent = partial(sdk.agent, api=agents.OpenAIChatCompletionsModel)
run = partial(sdk.run, run_config=_UNTRACED)
stream = partial(sdk.stream, run_config=_UNTRACED)
run_sync = partial(sdk.run_sync, run_config=_UNTRACED)
