"""LangChain's models and tools, with or without a graph around them."""

import asyncio
import json
from typing import Annotated

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import BaseChatModel, FakeListLLM
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import BaseTool, InjectedToolArg, ToolException, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.pregel import Pregel

import wakeline
from tests.frameworks.drivers.langchain import chat_model
from tests.frameworks.scenario import COST_OF_A_TURN, PRICES, Model, outermost, stored_bytes, tree
from tests.support import internals, providers
from tests.support.providers import CLAUDE, GPT, Server, failure

USAGE = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
ONE_CALL = ["a > model: completed", "a: completed"]


class Homemade(BaseChatModel):
    """A model that no patched client backs. `also` runs inside each request."""

    model: str = GPT
    also: object = lambda: None
    _llm_type = "homemade"

    def _generate(self, messages, stop=None, run_manager=None, **_):
        self.also()
        reply = AIMessage("SECRET-hello", usage_metadata=USAGE)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _stream(self, messages, stop=None, run_manager=None, **_):
        self.also()
        yield ChatGenerationChunk(message=AIMessageChunk("SECRET-"))
        yield ChatGenerationChunk(message=AIMessageChunk("hello", usage_metadata=USAGE))


@pytest.fixture(params=["invoke", "stream", "ainvoke", "astream"])
def ask(request):
    async def ask_async(model):
        result = getattr(model, request.param)("SECRET-question")
        return [await result] if request.param == "ainvoke" else [each async for each in result]

    def ask(model):
        if request.param.startswith("a"):
            return asyncio.run(ask_async(model))
        result = getattr(model, request.param)("SECRET-question")
        return [result] if request.param == "invoke" else list(result)

    return ask


def one_run(ask, model, **budget):
    with wakeline.agent("a", budget=wakeline.Budget(**budget) if budget else None):
        ask(model)
    return outermost()


@pytest.mark.parametrize("kind", ["unpatched", "patched", "used before", "wrapped", "no streaming"])
def test_a_request_is_one_billable_span(ask, kind):
    model = chat_model(Model("SECRET-hello"))
    if kind == "used before":
        ask(model)
    elif kind == "wrapped":
        model = Homemade(also=lambda inner=model: inner.invoke("hi"))
    elif kind != "patched":
        model = Homemade(disable_streaming=kind == "no streaming")
    deltas = []
    wakeline.instrument(prices=PRICES)
    wakeline.on("text.delta", lambda event: deltas.append(event.data["text"]))

    run = one_run(ask, model, model_calls=1)

    assert len(wakeline.get_trace(run.id).spans) == 2
    assert (run.model_calls, run.usage.input, run.usage.output) == (1, 100, 20)
    assert run.cost == pytest.approx(COST_OF_A_TURN)
    assert "".join(deltas) == "SECRET-hello"
    assert b"SECRET" not in stored_bytes()


def test_anthropic_is_billed_once():
    wakeline.instrument()
    with Server(providers.message_reply()).listening() as url, wakeline.agent("a") as run:
        ChatAnthropic(model=CLAUDE, base_url=url, api_key="test").invoke("hi")
    assert (tree(run.id), outermost().usage.total) == (ONE_CALL, 15)


def test_a_budget_stops_an_unpatched_model(ask):
    wakeline.instrument()
    with pytest.raises(wakeline.BudgetExceeded):
        one_run(ask, Homemade(also=pytest.fail), model_calls=0)


def test_an_unpatched_models_content_is_recorded_when_asked_for(ask):
    wakeline.instrument(capture_content=True)
    (span,) = wakeline.inspect(one_run(ask, Homemade()).id).executions
    for side, text in (("input", "SECRET-question"), ("output", "SECRET-hello")):
        (message,) = json.loads(span.attributes[f"gen_ai.{side}.messages"])
        assert message["parts"] == [{"type": "text", "content": text}]


def test_a_text_model_without_usage_costs_an_unknown_sum(ask):
    wakeline.instrument(capture_content=True)
    run = one_run(ask, FakeListLLM(responses=["hello"]))
    assert (tree(run.id), run.cost, run.cost_is_partial) == (ONE_CALL, None, True)


def test_an_answer_from_the_cache_is_no_request():
    wakeline.instrument()
    model = Homemade(cache=InMemoryCache())
    run = one_run(lambda model: [model.invoke("hi") for _ in range(3)], model)
    assert (tree(run.id), run.model_calls, run.usage.input) == (ONE_CALL, 1, 100)


def test_a_fallback_after_a_failure_is_two_requests(ask):
    wakeline.instrument()
    run = one_run(ask, chat_model(Server(failure(400))).with_fallbacks([Homemade()]))
    assert tree(run.id) == ["a > model: completed", "a > model: failed", "a: completed"]


def test_a_model_block_around_a_langchain_model_is_not_billed_too():
    wakeline.instrument()
    with wakeline.agent("a"), wakeline.model(GPT, provider="openai") as call:
        chat_model(Model("hello")).invoke("hi")
        call.usage(100, 20)
    assert (outermost().model_calls, outermost().usage.input) == (1, 100)


def test_a_stream_that_is_left_early_is_still_a_request():
    wakeline.instrument()
    run = one_run(lambda model: next(model.stream("hi")), Homemade())
    assert (tree(run.id), run.cost_is_partial) == (ONE_CALL, True)


def refund(order: str, amount: int = 500, user: Annotated[str, InjectedToolArg] = "") -> str:
    """Pay an order back."""
    return "refunded"


def called(name="refund", call_id="call-1", **arguments):
    return {"type": "tool_call", "id": call_id, "name": name, "args": arguments}


@pytest.mark.parametrize("name", ["refund", "pay_back"])
@pytest.mark.parametrize("ours_above", [False, True])
def test_both_decorators_give_one_execution_and_the_same_schema(ours_above, name):
    wakeline.instrument()
    theirs, ours = tool(name), wakeline.tool(risk="reversible")
    both = ours(theirs(refund)) if ours_above else theirs(ours(refund))
    assert convert_to_openai_tool(both) == convert_to_openai_tool(theirs(refund))

    with wakeline.agent("a") as run:
        assert both.invoke(called(name, order="1")).content == "refunded"
    (span,) = wakeline.inspect(run.id).executions
    assert (span.name, span.attributes["wakeline.tool.risk"]) == (name, "reversible")
    assert span.attributes["gen_ai.tool.call.id"] == "call-1"


@pytest.mark.parametrize("written", [{}, {"amount": "500"}])
def test_a_rule_sees_what_the_tool_will_get_without_what_is_injected(written):
    seen = []
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=wakeline.Approval(when=seen.append))
    tool(refund).invoke(called(order="1", user="ann", **written))
    assert seen == [{"order": "1", "amount": 500}]


def test_a_denial_is_raised_where_no_model_is_there_to_hear_it():
    wakeline.instrument(approver=lambda _: False)
    wakeline.configure_tool("refund", approval=True)
    assert tool(refund).invoke(called(order="1")).status == "error"
    with pytest.raises(wakeline.ApprovalDenied):
        tool(refund).invoke({"order": "1"})


def test_a_replayed_call_keeps_its_artifact_and_answers_the_new_call():
    wakeline.instrument(approver=lambda _: True)
    wakeline.configure_tool("fetch", approval=True)
    ran, answers = [], []

    @tool(response_format="content_and_artifact")
    def fetch(page: int):
        """Fetch a page."""
        ran.append(page)
        return "one page", {"rows": [1, 2]}

    for call_id in ("first", "second"):
        with pytest.raises(ZeroDivisionError), wakeline.context(run_id="job"), wakeline.agent("a"):
            answers.append(fetch.invoke(called("fetch", call_id, page=1)))
            raise ZeroDivisionError
    assert ran == [1]
    assert answers[1] == answers[0].model_copy(update={"tool_call_id": "second"})


def test_an_error_that_the_tool_handles_is_a_failure():
    class Search(BaseTool):
        name: str = "search"
        description: str = "Search."

        def _run(self, query: str):
            raise ToolException("SECRET-down")

    wakeline.instrument()
    with wakeline.agent("a") as run:
        Search(handle_tool_error=True).invoke(called("search", query="x"))
    assert tree(run.id) == ["a > tool search: failed", "a: completed"]


@pytest.mark.contained_errors
def test_a_tool_that_cannot_be_read_runs_untraced_unless_it_might_have_a_gate(monkeypatch):
    wakeline.instrument()
    internals.replace(monkeypatch, "LangChain's arguments", None)  # as if LangChain had changed
    assert tool(refund).invoke({"order": "1"}) == "refunded"
    wakeline.configure_tool("refund", approval=True)
    with pytest.raises(wakeline.WakelineError, match="cannot gate"):
        tool(refund).invoke({"order": "1"})


def test_shutdown_puts_back_what_was_there():
    def methods():
        return [dict(vars(kind)) for kind in (BaseTool, BaseChatModel, Pregel)]

    before = methods()
    wakeline.instrument(integrations=["langchain", "langgraph"])
    assert vars(Pregel)["stream"] is not before[2]["stream"]
    wakeline.shutdown()
    for now, then in zip(methods(), before, strict=True):
        assert now.keys() == then.keys()
        assert all(now[name] is then[name] for name in then)
