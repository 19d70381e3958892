"""Ask the `approver` callback, which may be sync or async, from code that may be either."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial

from wakeline._runtime.faults import logger
from wakeline._runtime.interrupts import pass_on
from wakeline._runtime.settings import Approver
from wakeline.events import loops
from wakeline.schema.oversight import ApprovalRequest, Decision


def ask(approver: Approver, request: ApprovalRequest) -> Decision:
    try:
        answer = approver(request)
        if not inspect.isawaitable(answer):
            return _as_decision(answer)
        # This thread may be running an event loop, which cannot be entered again.
        loop, awaiting = loops.running(), partial(_in_time, answer, request)
        run = partial(loop.run_another, awaiting) if loop else lambda: asyncio.run(awaiting())
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(contextvars.copy_context().run, run).result()
    except Exception as error:
        pass_on()
        return _failed(error)


async def ask_async(approver: Approver, request: ApprovalRequest) -> Decision:
    async def answer() -> object:
        # A plain approver may block. An async one only makes its coroutine on the thread.
        asking = loops.start_thread(partial(approver, request), _on_its_own_thread)
        await loops.until_done(asking)
        given = asking.result()
        return await given if inspect.isawaitable(given) else given

    try:
        return await _in_time(answer(), request)
    except Exception as error:
        pass_on()
        return _failed(error)


def _on_its_own_thread(work: Callable[[], None]) -> None:
    """A person may take hours, and the loop's few threads also look up the host's addresses."""
    threading.Thread(target=work, name="wakeline-approver", daemon=True).start()


async def _in_time(answer: Awaitable[object], request: ApprovalRequest) -> Decision:
    left = (request.expires_at - datetime.now(UTC)).total_seconds()
    return _as_decision(await loops.current().within(left, answer))


def _as_decision(answer: object) -> Decision:
    if isinstance(answer, Decision):
        return answer
    if isinstance(answer, bool):
        return Decision(answer, by="approver")
    # The text "no" is truthy, so nothing else may pass for a yes.
    return denial(f"the approver returned a {type(answer).__name__}, not a bool or a Decision")


def _failed(error: Exception) -> Decision:
    return denial(f"the approver raised {type(error).__name__}")


def denial(note: str) -> Decision:
    logger.warning("A call was denied because %s.", note)
    return Decision(False, by="approver", note=note)
