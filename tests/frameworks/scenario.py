"""The one scenario that every framework runs, and ways to read what wakeline made of it.

A support agent calls two tools at once, of which one fails. Then it asks a billing agent, and
then it answers. Every piece of content has the word SECRET in it.
"""

import asyncio
import functools
import inspect
import json
import re
from pathlib import Path

import wakeline
from tests.support import providers
from tests.support.providers import GEMINI, GPT, Events, Server

USAGE = (100, 20)
PRICES = {model: {"input": 2.0, "output": 10.0} for model in (GPT, GEMINI)}
COST_OF_A_TURN = 0.0004

QUESTION = "Where is SECRET-question?"
ANSWER = "It is on its way, SECRET-answer."
LOOK = [("lookup", {"order": "SECRET-order"}), ("check_stock", {"item": "SECRET-item"})]
ASK = [("ask_billing", {"question": "Was SECRET-invoice paid?"})]
REFUND = [("refund", {"order": "SECRET-order", "amount": 900})]


class OutOfStock(Exception):
    """A driver makes its framework tell the model of this, and carry on."""


class Model(Server):
    """Plays its turns, each a text or a list of tool calls, over whichever API it is asked.

    It finds its place from the request, so it serves any number of conversations at once.
    """

    new_ids = True  # or its tool calls' ids start again in each turn

    def __init__(self, *turns):
        super().__init__(self._answer)
        self.turns = turns

    def _answer(self, body):
        streamed = body.get("stream") or "streamGenerate" in str(self.requests[-1].url)
        if "contents" in body:
            whole, pieces = providers.gemini_reply, providers.gemini_chunks
            results = json.dumps(body["contents"]).count('"functionResponse"')
        elif "input" in body:
            whole, pieces = providers.response_reply, providers.response_events
            results = json.dumps(body["input"]).count('"function_call_output"')
        else:
            whole, pieces = providers.chat_reply, providers.chat_chunks
            results = sum(message["role"] == "tool" for message in body["messages"])
        if in_prose := '"name": "final_answer"' in json.dumps(body.get("tools")):
            results = self._results_in_prose(body["messages"])
        earlier = results
        for turn in self.turns:
            if isinstance(turn, str) or (results := results - len(turn)) < 0:
                break
        said = {"text": turn} if isinstance(turn, str) else {"tool_calls": turn}
        reply = (pieces if streamed else whole)(**said, usage=USAGE)
        if in_prose and isinstance(turn, str):
            final = {"tool_calls": [("final_answer", {"answer": turn})], "usage": USAGE}
            reply = reply[:-2] + pieces(**final)[1:] if streamed else whole(**final)
        reply = json.dumps(reply)
        # The Agents SDK refuses a call whose id an earlier turn has used.
        reply = json.loads(re.sub(r"call_(?=\d+_)", f"call_{earlier * self.new_ids}_", reply))
        return Events(reply) if streamed else reply

    def _results_in_prose(self, messages):
        """smolagents reports each turn as one text, and takes its answer as a call of a tool."""
        done = len(re.findall(r"(?:Observation|Error):\\n", json.dumps(messages[1:])))
        return sum(map(len, self.turns[:done]))


def blocking(function):
    """An async tool as a plain one, for a framework that cannot await it."""
    if not inspect.iscoroutinefunction(function):
        return function
    return functools.wraps(function)(lambda **arguments: asyncio.run(function(**arguments)))


class Shop:
    """The scenario's agents in one framework. `ran` lists the tools whose bodies have run."""

    def __init__(self, driver, *turns, tools=(), during_lookup=lambda: None):
        self.driver, self.ran = driver, []
        self.model = Model(*(turns or (LOOK, ASK)), ANSWER)
        self.billing_model = Model("Yes, SECRET-paid.")

        def lookup(order: str) -> str:
            """Find an order."""
            self.ran.append("lookup")
            during_lookup()
            return "SECRET-shipped"

        async def check_stock(item: str) -> str:
            """Count an item."""
            self.ran.append("check_stock")
            raise OutOfStock("none of SECRET-error is left")

        async def ask_billing(question: str) -> str:
            """Ask the billing agent."""
            self.ran.append("ask_billing")
            billing = driver.agent("billing", "Be SECRET-exact.", [], self.billing_model)
            return await driver.run(billing, question)

        self.tools = [*map(driver.tool, (lookup, check_stock, ask_billing)), *tools]

    def agent(self):
        """A new one each time, since some frameworks keep the conversation in the agent."""
        return self.driver.agent("support", "Be SECRET-kind.", self.tools, self.model)

    async def run(self, how="run"):
        return await getattr(self.driver, how)(self.agent(), QUESTION)

    @property
    def requests(self):
        return len(self.model.requests) + len(self.billing_model.requests)


def outermost():
    (run,) = wakeline.list_runs(children=False)
    return run


def tree(run_id):
    """A run's spans as sorted lines such as `support > tool lookup: completed`.

    Phases, and spans of no kind, are the framework's own business and are looked through.
    """
    paths, lines = {}, []
    for span in wakeline.get_trace(run_id).spans:
        path = paths.get(span.parent_id, ())
        if span.kind not in (None, "phase"):
            labels = {"agent": span.name, "workflow": span.name, "model": "model"}
            path = (*path, labels.get(span.kind, f"{span.kind} {span.name}"))
            lines.append(f"{' > '.join(path)}: {span.status}")
        paths[span.id] = path
    return sorted(lines)


def stored_bytes():
    """All that is in the store's files, the write-ahead log included."""
    assert wakeline.flush()
    files = [path for path in Path(".wakeline").rglob("*") if path.is_file()]
    assert files
    return b"".join(path.read_bytes() for path in files if not path.name.endswith(("shm", "lock")))
