"""A stop is no failure to error handlers, retries, routers and fallbacks, and uses no timeout."""

import asyncio

import agents
import litellm
import pydantic_ai
import pytest
from langchain.agents import create_agent, middleware
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy

import wakeline
from tests.frameworks.drivers import google_adk, langchain, openai_agents
from tests.frameworks.drivers import pydantic_ai as pydantic
from tests.frameworks.scenario import ANSWER, REFUND, Model, outermost
from tests.support.providers import HELLO, Server, chat_reply
from wakeline import Approval

TIMEOUT = 1


@wakeline.tool(approval=True)
async def refund(order: str, amount: int) -> str:
    """Pay an order back."""
    return "paid back"


async def charge(_):
    return {"outcome": await refund("A", 1)}


def checkout(**options):
    graph = StateGraph(dict).add_node("charge", charge, **options).add_edge(START, "charge")
    return graph.compile(InMemorySaver()).with_config(configurable={"thread_id": "1"})


async def slow_yes(_):
    await asyncio.sleep(TIMEOUT * 1.2)
    return True


async def test_a_stopped_node_is_not_given_to_its_error_handler():
    wakeline.instrument()
    graph = checkout(error_handler=lambda state: {"outcome": "cancelled"})
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        await graph.ainvoke({})
    wakeline.approve(stop.value.approval_id)
    assert await graph.ainvoke(None) == {"outcome": "paid back"}


async def test_a_stop_takes_no_fallback_and_a_failure_still_does():
    wakeline.instrument()
    spare = [RunnableLambda(lambda _: "spare")]
    with pytest.raises(wakeline.ApprovalRequired):
        await RunnableLambda(charge).with_fallbacks(spare).ainvoke({})
    assert RunnableLambda(lambda _: 1 / 0).with_fallbacks(spare).invoke({}) == "spare"


@pytest.mark.parametrize("how", ["batch", "abatch"])
async def test_in_a_batch_a_stop_takes_no_fallback_and_a_failure_still_does(how):
    async def batch(*inputs, **options):
        done = getattr(chain, how)(list(inputs), **options)
        return await done if how == "abatch" else done

    wakeline.instrument()
    pay = wakeline.tool("pay", approval=Approval(when=lambda given: given["n"]))(lambda n: 1 / n)
    chain = RunnableLambda(pay).with_fallbacks([RunnableLambda(lambda _: "spare")])
    failed, stopped = await batch(0, 1, return_exceptions=True)
    assert (failed, type(stopped)) == ("spare", wakeline.ApprovalRequired)
    with pytest.raises(wakeline.ApprovalRequired):
        await batch(0, 1)


@pytest.mark.parametrize("how", ["batch", "abatch"])
async def test_a_batch_retries_its_failures_and_does_not_ask_a_person_again(how):
    @wakeline.tool(approval=Approval(when=lambda given: given["order"] == "large"))
    def pay(order):
        return 1 / divisors.pop()

    asked, divisors = [], [1, 0]
    wakeline.instrument(approver=lambda request: bool(asked.append(request)))
    chain = RunnableLambda(pay).with_retry(wait_exponential_jitter=False)
    done = getattr(chain, how)(["small", "large"], return_exceptions=True)
    paid, denied = await done if how == "abatch" else done
    assert (paid, type(denied), len(asked)) == (1, wakeline.ApprovalDenied, 1)


@pytest.mark.parametrize("approver", [None, lambda _: False])
async def test_a_nodes_retry_policy_repeats_neither_a_stop_nor_a_no(approver):
    async def counted(state):
        tries.append(1)
        return await charge(state)

    wakeline.instrument(approver=approver)
    tries, policy = [], RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)
    graph = StateGraph(dict).add_node(counted, retry_policy=policy).add_edge(START, "counted")
    with pytest.raises(wakeline.ApprovalDenied if approver else wakeline.ApprovalRequired):
        await graph.compile().ainvoke({})
    assert tries == [1]


class Counting(middleware.AgentMiddleware):
    tries = 0

    async def awrap_tool_call(self, request, handler):
        self.tries += 1
        return await handler(request)

    awrap_model_call = awrap_tool_call


LAYERS = {
    "tool retry": lambda: middleware.ToolRetryMiddleware(initial_delay=0),
    "tool error": lambda: middleware.ToolErrorMiddleware(lambda *_: "It failed."),
    "model retry": lambda: middleware.ModelRetryMiddleware(initial_delay=0),
    "model fallback": lambda: middleware.ModelFallbackMiddleware(
        langchain.chat_model(Model(ANSWER))
    ),
}


@pytest.mark.parametrize("layer", LAYERS)
async def test_langchains_middleware_lets_a_stop_through(layer):
    wakeline.instrument()
    inner, model = Counting(), langchain.chat_model(Model(REFUND, ANSWER))
    agent = create_agent(model, [refund], middleware=[LAYERS[layer](), inner])
    is_tool = layer.startswith("tool")
    budget = wakeline.Budget(model_calls=1)
    with pytest.raises(wakeline.RunStopped), wakeline.agent("desk", budget=budget):
        if not is_tool:
            await model.ainvoke("Hello")
        async for update in agent.astream(langchain.asking("Go")):
            assert is_tool and "tools" not in update
    assert inner.tries == 1 + is_tool


async def test_a_retry_does_not_ask_a_person_again():
    asked = []
    wakeline.instrument(approver=lambda request: bool(asked.append(request)))
    with pytest.raises(wakeline.ApprovalDenied):
        await RunnableLambda(charge).with_retry(wait_exponential_jitter=False).ainvoke({})
    assert len(asked) == 1


async def test_adks_error_callback_is_not_given_a_stop():
    wakeline.instrument()
    agent, handled = google_adk.agent("support", "", [refund], Model(REFUND, ANSWER)), []
    agent.on_tool_error_callback = lambda **given: handled.append(given)
    with pytest.raises(wakeline.ApprovalRequired):
        await google_adk.run(agent, "Refund it")
    assert handled == []


async def test_a_spent_budget_leaves_litellms_router_at_once_and_cools_nothing_down(monkeypatch):
    def counted(*args, **kwargs):
        attempts.append(kwargs["model"])
        return patched(*args, **kwargs)

    wakeline.instrument()
    patched, attempts = litellm.acompletion, []
    monkeypatch.setattr(litellm, "acompletion", counted)
    server = Server(chat_reply())
    with server.listening() as url:
        at = {"api_base": url, "api_key": "test"}
        models = [
            {"model_name": name, "litellm_params": {"model": f"openai/{name}", **at}}
            for name in ("gpt-4o-mini", "gpt-4o")
        ]
        spare = [{"gpt-4o-mini": ["gpt-4o"]}]
        router = litellm.Router(models, fallbacks=spare, num_retries=3, allowed_fails=1)
        budget = wakeline.Budget(model_calls=1)
        with pytest.raises(wakeline.BudgetExceeded), wakeline.agent("spender", budget=budget):
            for _ in range(2):
                await router.acompletion("gpt-4o-mini", HELLO)
        await router.acompletion("gpt-4o-mini", HELLO)
    assert [body["model"] for body in server.bodies] == ["gpt-4o-mini"] * 2
    assert attempts == ["openai/gpt-4o-mini"] * 3


@pytest.mark.parametrize("hangs", [False, True])
@pytest.mark.parametrize(
    ("driver", "tool"), [(openai_agents, agents.function_tool), (pydantic, pydantic_ai.Tool)]
)
async def test_a_tools_timeout_counts_its_work_and_not_the_wait(driver, tool, hangs):
    async def settle(order: str, amount: int) -> str:
        paid = await refund(order, amount)
        return await asyncio.sleep(3600 * hangs, paid)

    wakeline.instrument(approver=slow_yes)
    model = Model([("settle", REFUND[0][1])], ANSWER)
    await driver.run(driver.agent("support", "", [tool(settle, timeout=TIMEOUT)], model), "Go")
    told = str(model.bodies[-1]).lower()
    assert ("paid back" in told, "timed out" in told) == (not hangs, hangs)


async def test_a_nodes_timeout_does_not_count_the_wait():
    wakeline.instrument(approver=slow_yes)
    assert await checkout(timeout=TIMEOUT).ainvoke({}) == {"outcome": "paid back"}


async def test_pydantic_ais_own_approval_counts_its_tool_once():
    def pay(order: str, amount: int) -> str:
        return "paid"

    wakeline.instrument()
    agent = pydantic.agent("support", "", [], Model([("pay", REFUND[0][1])], ANSWER))
    options = {
        "toolsets": [pydantic_ai.FunctionToolset([pay]).approval_required()],
        "output_type": [str, pydantic_ai.DeferredToolRequests],
    }
    paused = await agent.run("Pay", **options)
    answers = paused.output.build_results(approve_all=True)
    await agent.run(message_history=paused.all_messages(), deferred_tool_results=answers, **options)
    assert (outermost().status, outermost().tool_calls) == ("completed", 1)
