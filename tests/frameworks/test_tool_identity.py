"""Each framework's own ways to register, prefix and group its tools."""

import contextlib
import copy
import functools
import pickle
from typing import Annotated

import agents
import pytest
from google.adk.tools import FunctionTool
from google.adk.tools.base_toolset import BaseToolset
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, StructuredTool, Tool
from langgraph.prebuilt import InjectedState
from mcp import Client
from mcp.server.mcpserver import MCPServer
from pydantic_ai import CombinedToolset, FunctionToolset, ToolOutput

import wakeline
from tests.frameworks.drivers import google_adk, langchain, openai_agents, pydantic_ai
from tests.frameworks.scenario import ANSWER, REFUND, Model
from tests.frameworks.test_declared_gates import WAYS, attempt, declared, refund_into
from tests.support import providers

ARGUMENTS = REFUND[0][1]


@pytest.fixture
def denied():
    """Instruments with an approver who says no, and lists the tools that were asked about."""
    asked = []

    def instrument(**options):
        wakeline.instrument(approver=lambda request: asked.append(request.tool) or False, **options)
        return asked

    return instrument


TOOLSETS = {
    "billing_refund": lambda tools: tools.prefixed("billing"),
    "eu_billing_refund": lambda tools: CombinedToolset([tools.prefixed("billing")]).prefixed("eu"),
    "pay_back": lambda tools: tools.renamed({"pay_back": "refund"}),
}


@pytest.mark.parametrize("name", TOOLSETS)
async def test_a_name_is_found_under_pydantic_ais_toolsets(name, denied, caplog):
    asked, ran = denied(), []
    wakeline.configure_tool("refund", approval=True)
    agent = pydantic_ai.agent("support", "", [], Model([(name, ARGUMENTS)], ANSWER))
    await agent.run("Hello", toolsets=[TOOLSETS[name](FunctionToolset([refund_into(ran)]))])
    assert (asked, ran, "matched no tool" in caplog.text) == ([name], [], False)


@pytest.mark.parametrize("name", ["preview_refund", "give"])
async def test_a_tool_that_the_program_renamed_is_another_and_that_is_said(name, denied, caplog):
    asked, ran = denied(), []
    wakeline.configure_tool("refund", approval=True)
    wakeline.tool(approval=True)(refund_into([]))  # a namesake, which this agent does not have
    tool = pydantic_ai.tool(refund_into(ran), name=name)
    await pydantic_ai.agent("support", "", [tool], Model([(tool.name, ARGUMENTS)], ANSWER)).run("")
    assert (asked, ran) == ([], [900])
    assert "configure_tool('refund') has matched no tool" in caplog.text


@pytest.mark.parametrize("name", [None, "finish"])
async def test_a_name_holds_for_an_output_function(name):
    answers, ran = [False, True], []
    wakeline.instrument(approver=lambda _: answers.pop(0))
    wakeline.configure_tool(name or "refund", approval=True)
    asks = [[(name or "final_result", {**ARGUMENTS, "amount": amount})] for amount in (900, 90)]
    agent = pydantic_ai.agent("support", "", [], Model(*asks))
    result = await agent.run("Hello", output_type=ToolOutput(refund_into(ran), name=name))
    assert (result.output, answers, ran) == ("refunded", [], [90])


def vetted_by_pydantic_ai(function):
    return pydantic_ai, pydantic_ai.tool(function, args_validator=lambda ctx, **_: None)


def vetted_by_a_guardrail(function):
    allow = agents.ToolInputGuardrail(lambda _: agents.ToolGuardrailFunctionOutput.allow())
    return openai_agents, openai_agents.tool(function, tool_input_guardrails=[allow])


@pytest.mark.parametrize("vetted", [vetted_by_pydantic_ai, vetted_by_a_guardrail])
async def test_no_correction_gets_round_a_tools_own_check(vetted):
    wakeline.instrument()
    (request,) = await attempt(*vetted(wakeline.tool(approval=True)(refund_into([]))))
    with pytest.raises(wakeline.ConfigurationError, match="'amount' cannot be corrected"):
        wakeline.approve(request.id, arguments={"amount": 9999})


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("marker", [InjectedToolArg, InjectedState("account")])
def test_an_approval_is_for_the_value_that_the_program_supplies(marker, way):
    wakeline.instrument()
    paid = []

    def pay(
        amount: int, account: Annotated[str, marker], call: Annotated[str, InjectedToolCallId]
    ) -> None:
        """Pay."""
        paid.append(account)

    tool = declared(langchain, pay, way)

    def pay_to(account, call_id):
        arguments = {"amount": 5, "account": account}
        with (
            wakeline.context(run_id="job"),
            contextlib.suppress(wakeline.ApprovalRequired),
            wakeline.agent("desk"),
        ):
            tool.invoke({"type": "tool_call", "id": call_id, "name": "pay", "args": arguments})
        return wakeline.list_approvals()

    (request,) = pay_to("alice", "first")
    assert (request.arguments, request.captured["account"]) == ({"amount": 5}, "alice")
    wakeline.approve(request.id)
    assert (len(pay_to("bob", "second")), paid) == (1, [])
    pay_to("alice", "third")
    assert paid == ["alice"]


def test_a_request_names_the_injected_values_that_are_not_compared_whole():
    @wakeline.tool(approval=True)
    def pay(
        account: Annotated[str, InjectedToolArg],
        said: Annotated[list, InjectedState("messages")],
        config: Annotated[RunnableConfig, InjectedToolArg],
    ): ...

    with pytest.raises(wakeline.ApprovalRequired):
        pay("alice", [HumanMessage("Hello")], {"run_name": "first"})
    (request,) = wakeline.list_approvals()
    assert request.reason.endswith("compared by class alone: said, config")
    assert "config" not in request.captured


async def test_a_name_is_found_under_adks_prefix(denied):
    asked, ran = denied(), []
    wakeline.configure_tool("refund", approval=True)

    class Billing(BaseToolset):
        async def get_tools(self, readonly_context=None):
            return [FunctionTool(refund_into(ran))]

    model = Model([("billing_refund", ARGUMENTS)], ANSWER)
    agent = google_adk.agent("support", "", [Billing(tool_name_prefix="billing")], model)
    await google_adk.run(agent, "Hello")
    assert (asked, ran) == (["billing_refund"], [])


async def in_namespace(namespace, ran):
    asking = providers.response_reply(tool_calls=REFUND)
    asking["output"][-1]["namespace"] = namespace
    tools = [agents.function_tool(refund_into(ran))]
    grouped = agents.tool_namespace(name=namespace, description="A shop.", tools=tools)
    server = providers.Server(asking, providers.response_reply())
    agent = openai_agents.agent("support", "", [*grouped, agents.ToolSearchTool()], server)
    with wakeline.context(run_id="job"), contextlib.suppress(wakeline.ApprovalRequired):
        await openai_agents.run(agent, "Hello")
    return wakeline.inspect("job").pending_approvals


async def test_an_approval_is_for_one_namespace():
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    ran = []
    (request,) = await in_namespace("staging", ran)
    assert "it is the refund of staging" in request.reason
    wakeline.approve(request.id)
    assert (len(await in_namespace("production", ran)), ran) == (1, [])
    await in_namespace("staging", ran)
    assert ran == [900]


@pytest.mark.parametrize(("namespace", "expected"), [("production", []), ("staging", [900])])
async def test_a_name_may_include_its_namespace(namespace, expected):
    wakeline.instrument()
    wakeline.configure_tool("production.refund", approval=True)
    await in_namespace(namespace, ran := [])
    assert ran == expected


async def test_an_approval_is_for_one_mcp_server():
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    ran = []

    async def on(name):
        server = MCPServer(name)
        server.add_tool(refund_into(ran))
        async with Client(server) as client:
            with wakeline.context(run_id="job"), contextlib.suppress(wakeline.ApprovalRequired):
                await client.call_tool(*REFUND[0])
        return wakeline.inspect("job").pending_approvals

    (request,) = await on("staging")
    wakeline.approve(request.id)
    assert (len(await on("production")), ran) == (1, [])
    await on("staging")
    assert ran == [900]


def logged(function):
    return functools.wraps(function)(lambda **arguments: function(**arguments))


@pytest.mark.parametrize("between", [[], [logged, wakeline.tool]])
@pytest.mark.parametrize("integrations", [None, []])
async def test_a_decorator_holds_above_one_that_registers_the_function(
    integrations, between, denied
):
    asked, ran = denied(integrations=integrations), []
    agent, server = pydantic_ai.agent("support", "", [], Model(REFUND, ANSWER)), MCPServer("shop")
    for register in agent.tool_plain, server.tool():
        function = refund_into(ran)
        for decorator in register, *between, wakeline.tool(approval=True):
            function = decorator(function)
    with contextlib.suppress(wakeline.ApprovalDenied):
        await agent.run("Hello")
    async with Client(server) as client:
        assert (await client.call_tool(*REFUND[0])).is_error
    assert (asked, ran) == (["refund", "refund"], [])


@pytest.mark.parametrize("integrations", [None, []])
async def test_a_langchain_tool_that_is_a_class_asks_once_and_can_be_copied(integrations):
    asked = []
    wakeline.instrument(approver=lambda r: asked.append(r) or True, integrations=integrations)

    class Refund(BaseTool):
        name: str = "refund"
        description: str = "Pay an order back."
        shop: str = "staging"

        def _run(self, order: str, amount: int) -> str:
            return self.shop

        async def _arun(self, order: str, amount: int) -> str:
            return self._run(order, amount)

    tool = wakeline.tool(approval=True)(Refund())
    assert tool.invoke(ARGUMENTS) == "staging"
    assert await tool.model_copy(update={"shop": "live"}).ainvoke(ARGUMENTS) == "live"
    assert Refund().invoke(ARGUMENTS) == "staging"
    assert [request.arguments for request in asked] == [ARGUMENTS] * 2


@pytest.mark.parametrize("integrations", [None, []])
async def test_a_decorator_on_a_tools_class_gates_each_call(integrations, denied):
    asked = denied(integrations=integrations)

    @wakeline.tool(approval=True)
    class Refund(BaseTool):
        name: str = "refund"
        description: str = "Pay an order back."

        @staticmethod
        def _run(order: str, amount: int) -> str:
            return "refunded"

    class Partial(Refund):
        def _run(self, order: str, amount: int) -> str:
            return "half refunded"

    class Voucher:
        def _run(self, order: str, amount: int) -> str:
            return "a voucher"

    class Mixed(Voucher, Refund): ...

    class Same(Refund): ...

    for tool in Refund(), Partial(), Mixed(), Same():
        with pytest.raises(wakeline.ApprovalDenied):
            tool.invoke(ARGUMENTS)
        with pytest.raises(wakeline.ApprovalDenied):
            await tool.ainvoke(ARGUMENTS)
    assert asked == ["refund"] * 8


def test_a_gate_on_another_callable_class_says_that_it_holds_no_calls(caplog):
    @wakeline.tool(approval=True)
    class Refund:
        def __call__(self): ...

    assert "gates the making of a Refund, not its calls" in caplog.text


class Lookup(BaseTool):
    name: str = "lookup"
    description: str = "Find an order."
    shop: str = "staging"

    def _run(self, order: str) -> str:
        return f"{order} at {self.shop}"

    async def _arun(self, order: str) -> str:
        return self._run(order)


def find(order: str) -> str:
    """Find an order."""
    return f"{order} at live"


@pytest.mark.parametrize("make", [lambda: Lookup(shop="live"), lambda: Tool("lookup", find, "")])
@pytest.mark.parametrize("clone", [lambda tool: pickle.loads(pickle.dumps(tool)), copy.deepcopy])
async def test_a_decorated_langchain_tool_is_pickled_with_its_gate(make, clone):
    asked = []
    wakeline.instrument(approver=lambda r: asked.append(r) or True, integrations=[])
    tool = clone(clone(wakeline.tool(approval=True)(make())))
    assert [tool.invoke("7"), await tool.ainvoke("7")] == ["7 at live"] * 2
    assert [request.arguments for request in asked] == [{"order": "7"}] * 2


def test_a_tool_that_calls_itself_or_its_sibling_asks_each_time():
    asked = []
    wakeline.instrument(approver=lambda r: asked.append(r.arguments) or True, integrations=[])
    gate = wakeline.tool(approval=True)

    def made(name, function):
        return gate(StructuredTool.from_function(function, name=name, description=name))

    last = made("last", lambda left: "done")
    first = made("first", lambda left: (first if left else last).invoke({"left": left - 1}))
    assert first.invoke({"left": 1}) == "done"
    assert asked == [{"left": 1}, {"left": 0}, {"left": -1}]


async def test_a_function_tool_that_was_built_by_hand_needs_no_integration(denied):
    asked, ran = denied(integrations=[]), []

    async def invoke(context, text):
        ran.append(text)

    rule = wakeline.Approval(when=lambda arguments: arguments.get("amount") == 900)
    tool = agents.FunctionTool("refund", "Pay back.", {}, invoke, strict_json_schema=False)
    agent = openai_agents.agent(
        "a", "", [wakeline.tool(approval=rule)(tool)], Model(REFUND, ANSWER)
    )
    with pytest.raises(agents.UserError, match="denied"):
        await openai_agents.run(agent, "Hello")
    assert (asked, ran) == (["refund"], [])


def test_a_gate_by_name_warns_when_its_framework_is_not_listed(caplog):
    wakeline.instrument(integrations=["openai"])
    wakeline.configure_tool("refund", approval=True)
    assert "'refund' does not hold in langchain_core" in caplog.text


async def test_a_call_that_the_framework_turns_down_is_no_missed_gate():
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    model = Model([("refund", {"order": "A-17", "amount": "much"})], ANSWER)
    await pydantic_ai.agent("support", "", [refund_into([])], model).run("Hello")
    assert not wakeline.inspect("last").escalations
