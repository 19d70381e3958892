"""A CrewAI agent on its own. test_crewai.py has crews."""

import crewai
import crewai.tools

from tests.support.providers import GPT

TOOLS_BLOCK = True

tool = crewai.tools.tool


def chat_model(server, **options):
    # With OpenAI's own address it would also ask the server to count each request's tokens.
    llm = crewai.LLM(f"openai/{GPT}", api_key="test", base_url="http://127.0.0.1/v1", **options)
    llm._client, llm._async_client = server.openai(), server.async_openai()
    return llm


def agent(name, instructions, tools, model):
    llm = chat_model(model)
    return crewai.Agent(role=name, goal=instructions, backstory="", tools=tools, llm=llm)


async def run(agent, prompt):
    return (await agent.kickoff_async(prompt)).raw


async def stream(agent, prompt):
    agent.llm.stream = True
    return await run(agent, prompt)


def run_sync(agent, prompt):
    return agent.kickoff(prompt).raw


async def hurried(function, model, seconds):
    support = agent("support", "Help.", [tool(function)], model)
    support.max_execution_time = seconds
    task = crewai.Task(description="Go", expected_output="Text", agent=support)
    return (await crewai.Crew(agents=[support], tasks=[task]).kickoff_async()).raw
