"""Google ADK on Gemini."""

from google.adk.agents import LlmAgent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.models import Gemini
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import FunctionTool
from google.adk.workflow import Workflow
from google.genai import types

from tests.frameworks.scenario import OutOfStock
from tests.support.providers import GEMINI

tool = FunctionTool


def _tell_the_model(tool, args, tool_context, error):
    return {"error": str(error)} if isinstance(error, OutOfStock) else None


def agent(name, instructions, tools, model, **options):
    return LlmAgent(
        name=name,
        model=Gemini(model=GEMINI, client=model.gemini()),
        instruction=instructions,
        tools=tools,
        on_tool_error_callback=_tell_the_model,
        **options,
    )


def runner(agent):
    sessions = InMemorySessionService()
    return Runner(app_name="shop", agent=agent, session_service=sessions, auto_create_session=True)


def turn(prompt):
    parts = [types.Part(text=prompt) if isinstance(prompt, str) else prompt]
    return {"user_id": "ada", "session_id": "visit", "new_message": types.UserContent(parts)}


async def run(agent, prompt, **options):
    events = [event async for event in runner(agent).run_async(**turn(prompt), **options)]
    return events[-1].content.parts[0].text


async def stream(agent, prompt):
    return await run(agent, prompt, run_config=RunConfig(streaming_mode=StreamingMode.SSE))


def run_sync(agent, prompt):
    return list(runner(agent).run(**turn(prompt)))[-1].content.parts[0].text


def remembering(agent):
    kept = runner(agent)

    async def say(prompt):
        return [event async for event in kept.run_async(**turn(prompt))][-1].content.parts[0].text

    return say


async def hurried(function, model, seconds):
    support = agent("support", "", [tool(function)], model, timeout=seconds)
    return await run(Workflow(name="desk", edges=[("START", support)]), "Go")
