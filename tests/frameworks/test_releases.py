"""A release that wakeline cannot follow runs untraced, unless a tool would then skip its gate."""

import importlib
import re
import sys
from pathlib import Path

import pytest
from mcp import Client

import wakeline
from tests.frameworks import mcp_server
from tests.frameworks.scenario import ANSWER, LOOK, REFUND, Shop
from wakeline.integrations import patching, registry

NAMES = ["openai-agents", "langchain", "pydantic-ai", "google-adk", "strands"]


def shop_in(name):
    driver = importlib.import_module(f"tests.frameworks.drivers.{name.replace('-', '_')}")
    return Shop(driver, LOOK[:1])


def change_row(monkeypatch, name, **fields):
    rows = [row._replace(**fields) if row.name == name else row for row in registry.INTEGRATIONS]
    monkeypatch.setattr(registry, "_known", lambda: rows)


async def check_it_runs_only_without_a_gate(shop, cause):
    assert await shop.run() == ANSWER
    wakeline.configure_tool("lookup", approval=True)
    with pytest.raises(wakeline.ConfigurationError, match=f"cannot gate 'lookup'.*{cause}"):
        await shop.run()
    assert shop.ran == ["lookup"]
    wakeline.configure_tool("lookup")
    wakeline.shutdown()
    assert await shop.run() == ANSWER


@pytest.mark.parametrize("name", NAMES)
async def test_one_that_is_too_old(name, monkeypatch, caplog):
    shop = shop_in(name)
    change_row(monkeypatch, name, lowest="999")
    wakeline.instrument()
    assert not [record for record in caplog.records if record.name == "wakeline"]
    await check_it_runs_only_without_a_gate(shop, "too old: pip install")


@pytest.mark.contained_errors
async def test_one_that_the_integration_cannot_even_import(monkeypatch):
    shop = shop_in("strands")
    change_row(monkeypatch, "strands", module="strands.gone")
    wakeline.instrument()
    await check_it_runs_only_without_a_gate(shop, "could not be patched")


@pytest.mark.parametrize(
    ("name", "gone"),
    [
        ("openai-agents", "_invoke_function_tool_with_metadata"),
        ("google-adk", "_execute_single_prepared_call"),
        ("strands", "_run_tool"),
    ],
)
async def test_one_without_the_function_in_which_the_gates_stand(name, gone, monkeypatch, caplog):
    shop, wrap = shop_in(name), patching.wrapt.wrap_object
    await shop_in(name).run()  # so that all its parts are imported

    def renamed(owner, attribute, factory):
        return wrap(owner, "renamed" if attribute == gone else attribute, factory)

    monkeypatch.setattr(patching.wrapt, "wrap_object", renamed)
    wakeline.instrument()
    assert f"{gone}, so calls to it are not traced" in caplog.text
    assert {each.name: each.state for each in registry.status()}[name] == "failed"
    await check_it_runs_only_without_a_gate(shop, f"has no .*{gone}")
    with pytest.raises(wakeline.ConfigurationError, match=gone):
        wakeline.instrument(integrations=[name])


def test_a_module_that_has_gone_is_noticed_without_an_import(tmp_path, monkeypatch):
    (tmp_path / "acme/flows").mkdir(parents=True)
    for module in ("__init__", "flows/__init__", "flows/tools"):
        (tmp_path / f"acme/{module}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("acme")
    ungated = []
    patches = patching.Patches("acme", ungated.append)
    for module in ("tools", "gone"):
        patches.wrap_later(f"acme.flows.{module}", "run", print, gate=True)
    patches.undo()
    del sys.modules["acme"]
    assert (ungated, "acme.flows" in sys.modules) == (["acme.flows.gone.run"], False)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_old_mcp_refuses_only_a_tool_whose_gate_was_not_passed(mode, monkeypatch):
    change_row(monkeypatch, "mcp", lowest="999")
    wakeline.instrument(approver=lambda request: True)
    wakeline.configure_tool("refund", approval=True)
    refunds = []
    async with Client(mcp_server.build(refunds), mode=mode) as client:
        assert not (await client.call_tool(*LOOK[0])).is_error
        with pytest.raises(wakeline.ConfigurationError, match="cannot gate 'refund'"):
            await client.call_tool(*REFUND[0])
        async with wakeline.tool("refund"):  # as a framework's tool would
            assert not (await client.call_tool(*REFUND[0])).is_error
    assert refunds == [900]


def test_the_docs_give_each_lowest_version():
    pages = [
        Path(__file__).parents[2] / f"docs/{page}.md" for page in ("providers", "integrations")
    ]
    docs = "".join(page.read_text(encoding="utf-8") for page in pages)
    for row in registry.INTEGRATIONS:
        assert re.search(rf"^\| [^|]*`{row.name}`[^|]*\| [^|]*{row.lowest or ''}", docs, re.M)
