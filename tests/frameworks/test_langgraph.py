"""What is particular to LangGraph: phases, subgraphs, and its own pause and resume."""

import asyncio
import gc
import operator
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelRetryMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt
from opentelemetry.sdk.trace import TracerProvider

import wakeline
from tests.frameworks.drivers import langchain, langgraph
from tests.frameworks.scenario import ANSWER, QUESTION, REFUND, Model, outermost
from tests.support import internals
from tests.support.providers import GPT, HELLO, Server, chat_reply

THREAD = {"configurable": {"thread_id": "t-1"}}
NOTHING = {"log": []}


class State(TypedDict):
    log: Annotated[list, operator.add]


def chain(name=None, checkpointer=None, **nodes):
    return (
        StateGraph(State)
        .add_sequence(list(nodes.items()))
        .add_edge(START, next(iter(nodes)))
        .compile(name=name, checkpointer=checkpointer)
    )


def step(_):
    return {"log": ["step"]}


def ask(_):
    return {"log": [interrupt("SECRET-may I?")]}


def lines(run_id=None):
    spans = wakeline.get_trace(run_id or outermost().id).spans
    return [f"{'.' * span.depth}{span.kind} {span.name} {span.status}" for span in spans]


def state_of(run):
    return run.agent, run.status, run.attempts


@pytest.fixture(params=["invoke", "stream", "ainvoke", "astream", "astream_events"])
def drive(request):
    async def run_async(graph, *args):
        result = getattr(graph, request.param)(*args)
        return await result if request.param == "ainvoke" else [each async for each in result]

    def run(graph, *args):
        if request.param.startswith("a"):
            return asyncio.run(run_async(graph, *args))
        return graph.invoke(*args) if request.param == "invoke" else list(graph.stream(*args))

    return run


def test_a_graph_is_a_workflow_its_nodes_are_phases_and_a_subgraph_is_a_child(drive):
    wakeline.instrument()
    drive(chain("report", plan=step, research=chain(search=step)), NOTHING, THREAD)
    assert lines() == [
        "workflow report completed",
        ".phase plan completed",
        ".phase research completed",
        "..workflow research completed",
        "...phase search completed",
    ]
    assert outermost().conversation_id == "t-1"
    assert {"plan", "research"} <= set(wakeline.workflow_stats("report").phases)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_manual_span_and_a_direct_model_call_belong_to_their_node(is_async):
    provider = TracerProvider(shutdown_on_exit=False)
    wakeline.instrument(tracer_provider=provider)
    tracer, server = provider.get_tracer("host"), Server(chat_reply())

    def work(_):
        with tracer.start_as_current_span("manual"):
            server.openai().chat.completions.create(model=GPT, messages=HELLO)

    async def work_async(_):
        with tracer.start_as_current_span("manual"):
            await server.async_openai().chat.completions.create(model=GPT, messages=HELLO)

    node = work_async if is_async else work
    graph = StateGraph(State).add_node("left", node).add_node("right", node)
    graph = graph.add_edge(START, "left").add_edge(START, "right").compile(name="both")
    asyncio.run(graph.ainvoke(NOTHING)) if is_async else graph.invoke(NOTHING)

    below = ["..None manual completed", f"...model {GPT} completed"]
    found = lines()
    assert sorted(found[1::3]) == [".phase left completed", ".phase right completed"]
    assert found[2:4] == found[5:7] == below


def test_the_final_state_is_the_runs_output_when_content_is_on(drive):
    wakeline.instrument(capture_content=True)
    drive(chain("report", a=step, b=step), NOTHING)
    assert wakeline.get_trace("last").output == {"log": ["step", "step"]}


def test_the_reader_of_a_stream_is_outside_the_graph():
    wakeline.instrument()
    assert [wakeline.current_run() for _ in chain(a=step, b=step).stream(NOTHING)] == [None, None]


def test_an_interrupt_blocks_the_run_and_resuming_continues_it(drive):
    events = []
    wakeline.instrument(observer=lambda event: events.append((event.agent, event.kind)))
    inner = chain("review", ask=ask)
    graph = chain("report", InMemorySaver(), plan=step, check=inner, send=step)

    drive(graph, NOTHING, THREAD)
    blocked = outermost()
    assert (blocked.status, blocked.reason) == ("blocked", "interrupted")

    drive(graph, Command(resume="yes"), THREAD)
    assert outermost().id == blocked.id
    assert sorted(map(state_of, wakeline.list_runs())) == [
        ("report", "completed", 2),
        ("review", "completed", 2),
    ]
    assert not [line for line in lines() if "failed" in line]
    told = [kind for agent, kind in events if agent == "report" and kind.startswith("run.")]
    assert told == ["run.started", "run.blocked", "run.resumed", "run.completed"]

    drive(graph, NOTHING, THREAD)  # the conversation's next turn
    assert len(wakeline.list_runs(children=False)) == 2


SCRIPT = """
import pathlib, pickle, sys
import wakeline
wakeline.instrument()
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.types import Command, interrupt

saver, file = InMemorySaver(), pathlib.Path("checkpoints")
if file.exists():
    storage, writes, blobs = pickle.loads(file.read_bytes())
    saver.storage["t"].update(storage), saver.writes.update(writes), saver.blobs.update(blobs)

@wakeline.tool
def confirm():
    return interrupt("may I?")

@entrypoint(checkpointer=saver)
def job(_):
    return confirm()

given = Command(resume="yes") if file.exists() else 1
print(job.invoke(given, {"configurable": {"thread_id": "t"}}))
file.write_bytes(pickle.dumps((dict(saver.storage["t"]), dict(saver.writes), dict(saver.blobs))))
"""


def test_a_new_process_continues_the_run_and_links_to_it():
    Path("job.py").write_text(SCRIPT)

    def process():
        command = [sys.executable, "-m", "tests.support.offline", "job.py"]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    assert "__interrupt__" in process()
    blocked = outermost()
    assert blocked.status == "blocked"
    assert process() == "yes\n"

    run = outermost()
    assert (run.id, run.status, run.attempts) == (blocked.id, "completed", 2)
    assert [line.split()[-1] for line in lines() if "confirm" in line] == ["stopped", "completed"]
    links = "SELECT links FROM spans WHERE trace_id = ? AND kind = 'workflow'"
    [(resumed,)] = internals.query(links, run.trace_id)
    assert blocked.trace_id in resumed


def test_a_static_interrupt_blocks_too():
    wakeline.instrument()
    graph = chain("report", InMemorySaver(), plan=step, send=step)
    graph.invoke(NOTHING, THREAD, interrupt_before=["send"])
    assert state_of(outermost()) == ("report", "blocked", 1)
    graph.invoke(None, THREAD)
    assert state_of(outermost()) == ("report", "completed", 2)
    graph.invoke(None, THREAD)  # nothing is left to do, and the run is over
    assert len(wakeline.list_runs()) == 2


def test_a_reader_that_stops_at_the_interrupt_leaves_the_run_blocked():
    wakeline.instrument()
    with closing(chain("report", InMemorySaver(), ask=ask).stream(NOTHING, THREAD)) as chunks:
        assert "__interrupt__" in next(chunks)
    assert outermost().status == "blocked"


def test_each_thread_continues_its_own_run():
    wakeline.instrument()
    graph = chain("report", InMemorySaver(), ask=ask)
    for thread in (1, 2):
        graph.invoke(NOTHING, {"configurable": {"thread_id": thread}})
    graph.invoke(Command(resume="yes"), {"configurable": {"thread_id": 1}})
    statuses = {run.conversation_id: run.status for run in wakeline.list_runs()}
    assert statuses == {"1": "completed", "2": "blocked"}


def test_a_run_that_was_aborted_while_blocked_cannot_be_resumed():
    wakeline.instrument()
    graph = chain("report", InMemorySaver(), ask=ask, send=pytest.fail)
    graph.invoke(NOTHING, THREAD)
    wakeline.abort(outermost().id)
    with pytest.raises(wakeline.InvalidTransition, match="aborted"):
        graph.invoke(Command(resume="yes"), THREAD)


def test_resuming_works_with_the_store_off():
    wakeline.instrument(store=False)
    graph = chain("report", InMemorySaver(), ask=ask)
    graph.invoke(NOTHING, THREAD)
    assert graph.invoke(Command(resume="yes"), THREAD) == {"log": ["yes"]}


@pytest.mark.parametrize("outer", ["report", "desk"])
@pytest.mark.parametrize("in_one_go", [False, True])
def test_decorated_code_around_the_graph_is_blocked_with_it(outer, in_one_go):
    wakeline.instrument()
    graph = chain("report", InMemorySaver(), ask=ask)

    @wakeline.context(run_id="job")
    @wakeline.workflow(outer)
    def serve(*inputs):
        for given in inputs:
            graph.invoke(given, THREAD)

    if in_one_go:
        serve(NOTHING, Command(resume="yes"))
    else:
        serve(NOTHING)
        assert {run.status for run in wakeline.list_runs()} == {"blocked"}
        serve(Command(resume="yes"))
    statuses = sorted((run.agent, run.status) for run in wakeline.list_runs())
    assert statuses == sorted({(outer, "completed"), ("report", "completed")})


def test_resuming_inside_a_new_decorated_run_says_how_to_continue_the_old_one(caplog):
    wakeline.instrument()
    serve = wakeline.workflow("report")(chain("report", InMemorySaver(), ask=ask).invoke)
    serve(NOTHING, THREAD)
    serve(Command(resume="yes"), THREAD)
    assert [run.status for run in wakeline.list_runs()] == ["completed", "blocked"]
    assert "context(run_id=...)" in caplog.text


def test_a_parent_command_is_no_failure(drive):
    wakeline.instrument()
    inner = chain("triage", route=lambda _: Command(graph=Command.PARENT, goto="billing"))
    graph = StateGraph(State).add_node("first", inner).add_node("billing", step)
    drive(graph.add_edge(START, "first").compile(name="desk"), NOTHING)
    assert lines() == [
        "workflow desk completed",
        ".phase first completed",
        "..workflow triage completed",
        "...phase route completed",
        ".phase billing completed",
    ]


def test_a_real_error_is_still_an_error(drive):
    wakeline.instrument()
    with pytest.raises(ZeroDivisionError):
        drive(chain("report", divide=lambda _: 1 / 0), NOTHING)
    assert lines() == ["workflow report failed", ".phase divide failed"]


def test_the_functional_apis_tasks_are_phases():
    wakeline.instrument()

    @task
    def double(number):
        return 2 * number

    @entrypoint()
    def job(number):
        return double(number).result()

    assert job.invoke(2) == 4
    assert lines() == ["workflow job completed", ".phase job completed", "..phase double completed"]


@pytest.mark.parametrize("around", [False, True])
def test_a_node_that_runs_again_replays_its_approved_call_and_a_later_one_asks(around):
    asked, sent = [], []
    wakeline.instrument(approver=lambda request: asked.append(request) or True)

    @wakeline.tool(approval=True)
    def email(to: str) -> str:
        sent.append(to)
        return "sent"

    def send(_):
        return {"log": [email("ann")]}

    def send_and_ask(_):
        return {"log": [email("ann"), interrupt("go on?")]}

    graph = chain("mail", InMemorySaver(), first=send, second=send_and_ask, third=send)

    def converse():
        graph.invoke(NOTHING, THREAD)
        assert len(sent) == 2
        graph.invoke(Command(resume="yes"), THREAD)

    wakeline.agent("desk")(converse)() if around else converse()
    assert (len(asked), len(sent)) == (3, 3)


def refund_tool(refunds):
    async def refund(order: str, amount: int) -> str:
        """Pay an order back."""
        await asyncio.sleep(0.2)
        refunds.append(amount)
        return "refunded"

    return langchain.tool(refund)


def test_an_approval_is_continued_from_the_graphs_own_checkpoint(drive):
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    refunds, model = [], Model(REFUND, ANSWER)
    graph = langgraph.agent(
        "support", "", [refund_tool(refunds)], model, checkpointer=InMemorySaver()
    )

    with pytest.raises(wakeline.ApprovalRequired) as stop:
        drive(graph, langchain.asking(QUESTION), THREAD)
    wakeline.approve(stop.value.approval_id)
    drive(graph, None, THREAD)

    assert (refunds, len(model.requests)) == ([900], 2)
    assert state_of(outermost()) == ("support", "completed", 2)


async def test_a_call_that_still_waits_does_not_cancel_an_approved_one():
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    refunds, model = [], Model([*REFUND, ("refund", {"order": "b", "amount": 5})], ANSWER)
    tools = [refund_tool(refunds)]
    graph = create_agent(langchain.chat_model(model), tools, checkpointer=InMemorySaver())

    given = langchain.asking(QUESTION)
    for waiting in (2, 1):
        with pytest.raises(wakeline.ApprovalRequired) as stop:
            await graph.ainvoke(given, THREAD)
        pending, given = wakeline.inspect(stop.value.run_id).pending_approvals, None
        assert (len(pending), len(refunds)) == (waiting, 2 - waiting)
        wakeline.approve(pending[0].id)
    await graph.ainvoke(None, THREAD)
    assert sorted(refunds) == [5, 900]


async def test_the_human_in_the_loop_middleware_blocks_an_agent():
    wakeline.instrument()
    refunds = []
    graph = create_agent(
        langchain.chat_model(Model(REFUND, ANSWER)),
        [refund_tool(refunds)],
        middleware=[HumanInTheLoopMiddleware({"refund": True})],
        checkpointer=InMemorySaver(),
        name="support",
    )
    await graph.ainvoke(langchain.asking(QUESTION), THREAD)
    assert (outermost().kind, outermost().status, refunds) == ("agent", "blocked", [])
    await graph.ainvoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    run = outermost()
    assert (run.status, run.model_calls, run.tool_calls, refunds) == ("completed", 2, 1, [900])


def test_a_retry_policy_does_not_retry_a_stop():
    wakeline.instrument()
    attempts = []

    def work(_):
        attempts.append(1)
        wakeline.tool("search")(int)()

    graph = StateGraph(State).add_node(work, retry_policy=RetryPolicy(initial_interval=0))
    with (
        pytest.raises(wakeline.BudgetExceeded),
        wakeline.agent("a", budget=wakeline.Budget(tool_calls=0)),
    ):
        graph.add_edge(START, "work").compile().invoke(NOTHING)
    assert attempts == [1]


def test_the_retry_middleware_makes_no_answer_of_a_stop(drive):
    wakeline.instrument()
    model = langchain.chat_model(Model(ANSWER))
    graph = create_agent(model, middleware=[ModelRetryMiddleware(initial_delay=0)])
    with (
        pytest.raises(wakeline.BudgetExceeded),
        wakeline.agent("a", budget=wakeline.Budget(model_calls=0)),
    ):
        drive(graph, langchain.asking(QUESTION), THREAD)


def test_a_pause_stops_a_graph_between_nodes_until_it_is_resumed():
    wakeline.instrument()
    graph = chain(
        "report",
        InMemorySaver(),
        plan=lambda _: wakeline.pause(wakeline.current_run().id),
        send=step,
    )
    with pytest.raises(wakeline.RunPaused):
        graph.invoke(NOTHING, THREAD)
    with pytest.raises(wakeline.InvalidTransition, match="paused"):
        graph.invoke(None, THREAD)
    wakeline.resume(outermost().id)
    assert graph.invoke(None, THREAD) == {"log": ["step"]}
    assert state_of(outermost()) == ("report", "completed", 2)


async def test_streams_that_are_dropped_leave_nothing_behind():
    wakeline.instrument()
    graph = chain("report", a=step, b=step)

    before = internals.count_call_records()
    for _ in range(20):
        next(graph.stream(NOTHING))
        await anext(graph.astream(NOTHING))
    for _ in range(3):  # the event loop closes the generators that the collector finds
        gc.collect()
        await asyncio.sleep(0.2)
    assert wakeline.flush()
    assert not internals.live_runs()
    assert internals.count_call_records() - before < 10
    assert [run.ended_at is not None for run in wakeline.list_runs(limit=None)] == [True] * 40
