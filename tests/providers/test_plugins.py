"""The manual's plug-in, installed as an outside package, follows a framework of this file's."""

import ast
import importlib
import re
import sys
from pathlib import Path

import pytest

import wakeline
from tests.support.internals import forget_entry_points
from wakeline import plugins

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/plugins.md").read_text(encoding="utf-8")
(PLUGIN,) = [
    each for each in re.findall(r"```python\n(.*?)```", MANUAL, re.S) if ".plugins" in each
]

# Like the real ones, it tells the model of a tool's error, and tries a failed run again.
FRAMEWORK = """
from types import SimpleNamespace

class Cancelled(Exception):
    pass

class Model:
    name, requests = "acme-1", 0

    def ask(self, messages):
        raise NotImplementedError

class Tool:
    def __init__(self, function):
        self.name, self.function = function.__name__, function

    def call(self, **arguments):
        return self.function(**arguments)

class Agent:
    def __init__(self, name, model, tool):
        self.name, self.model, self.tool, self.history, self.retries = name, model, tool, [], 0

    def run(self, prompt):
        self.history.append(prompt)
        for _ in range(3):
            try:
                while (reply := self.model.ask(self.history)).arguments:
                    self.history.append(self.use(reply.arguments))
                return reply.text
            except Cancelled:
                return "cancelled"
            except Exception:
                self.retries += 1

    def use(self, arguments):
        try:
            return self.tool.call(**arguments)
        except Exception as error:
            return f"error: {error}"

def scripted():
    class Scripted(Model):  # defined after the plug-in has been loaded
        def ask(self, messages):
            self.requests += 1
            arguments = {"order": "7"} if len(messages) == 1 else None
            return SimpleNamespace(arguments=arguments, text=messages[-1], read=100, written=20)

    return Scripted()
"""


@pytest.fixture
def agent(tmp_path, monkeypatch):
    (tmp_path / "acme_agents.py").write_text(FRAMEWORK)
    (tmp_path / "wakeline_acme.py").write_text(PLUGIN)
    (info := tmp_path / "wakeline_acme-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: wakeline-acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[wakeline.integrations]\nacme_agents = wakeline_acme:patch\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    forget_entry_points()
    wakeline.instrument(prices={"acme-1": {"input": 2.0, "output": 10.0}})
    acme = importlib.import_module("acme_agents")

    def refund(order: str, amount: int = 900) -> str:
        made.refunds.append(amount)
        return "refunded"

    made = acme.Agent("support", acme.scripted(), acme.Tool(refund))
    made.refunds = []
    yield made
    forget_entry_points()
    for name in ("acme_agents", "wakeline_acme"):
        sys.modules.pop(name)


def test_runs_tools_and_costs_until_shutdown(agent):
    assert agent.run("Refund it.") == "refunded"
    (run,) = wakeline.list_runs()
    assert (run.agent, run.status, run.model_calls, run.tool_calls) == (
        "support",
        "completed",
        2,
        1,
    )
    assert run.cost == pytest.approx(0.0008)

    wakeline.shutdown()
    assert "__init_subclass__" not in vars(sys.modules["acme_agents"].Model)
    assert type(vars(type(agent.model))["ask"]) is type(forget_entry_points)


def test_a_budget_reaches_the_caller_with_no_retry(agent):
    budget = wakeline.Budget(model_calls=1)
    with pytest.raises(wakeline.BudgetExceeded), wakeline.agent("support", budget=budget):
        agent.run("Refund it.")
    assert (agent.model.requests, agent.retries) == (1, 0)


def test_an_approval_blocks_the_run_and_leaves_the_history_as_it_was(agent):
    wakeline.configure_tool("refund", approval=True)
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        agent.run("Refund it.")
    (request,) = wakeline.inspect("last").pending_approvals
    assert request.arguments == {"order": "7", "amount": 900}
    assert (agent.model.requests, agent.retries, agent.refunds, agent.history) == (1, 0, [], [])

    wakeline.approve(request.id)
    with wakeline.context(run_id=stop.value.run_id):
        assert agent.run("Refund it.") == "refunded"
    assert agent.refunds == [900]


def test_a_denial_reaches_the_model(agent):
    wakeline.instrument(approver=lambda request: False)
    wakeline.configure_tool("refund", approval=True)
    assert "denied" in agent.run("Refund it.")
    assert (agent.refunds, wakeline.inspect("last").run.status) == ([], "completed")


@pytest.mark.parametrize("name", ["the manual's", "agno", "crewai", "llama_index", "smolagents"])
def test_a_plugin_uses_only_public_names(name):
    path = ROOT / f"src/wakeline/integrations/{name}.py"
    nodes = list(ast.walk(ast.parse(PLUGIN if " " in name else path.read_text(encoding="utf-8"))))
    public = {"wakeline.plugins": plugins.__all__, "wakeline.schema.errors": wakeline.__all__}
    ours = [
        (node.module, alias.name)
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith("wakeline")
        for alias in node.names
    ]
    assert ours
    assert [found for found in ours if found[1] not in public.get(found[0], ())] == []
