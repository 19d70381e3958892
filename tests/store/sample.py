"""Write the sample of the current format: `python -m tests.store.sample`.

Do that once for each format, when it is released. A released sample is never written again.
"""

import sqlite3
import tempfile
from contextlib import chdir, closing, suppress
from pathlib import Path

import wakeline
from tests.support.receiver import HttpReceiver
from wakeline.store.tables import MIGRATIONS

SAMPLES = Path(__file__).with_name("samples")


@wakeline.tool(approval=True)
def refund(order: str) -> str:
    return f"refunded {order}"


@wakeline.agent("support")
def support():
    if wakeline.current_run().latest_checkpoint is None:
        wakeline.checkpoint({"order": "A-1"})
    return refund(wakeline.current_run().latest_checkpoint.state["order"])


def record():
    with wakeline.context(run_id="done", case="c", version="1"), wakeline.workflow("deploy"):
        with wakeline.agent("planner"), wakeline.model("model", provider="test") as call:
            call.usage(input=1000, output=100)
        wakeline.record_change("config", "flags", before={"a": 1}, after={"a": 2})
        wakeline.escalate("risky")
    wakeline.record_outcome("done", True)
    with suppress(wakeline.ApprovalRequired), wakeline.context(run_id="approved"):
        support()
    wakeline.approve(wakeline.inspect("approved").pending_approvals[0].id, by="ops")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        with HttpReceiver(listening=False) as down:
            prices = {"model": {"input": 1.0, "output": 2.0}}
            wakeline.instrument(
                "sample", store="s.db", endpoint=down.url, prices=prices, metrics=False
            )
            record()
            wakeline.shutdown()
        with closing(sqlite3.connect("s.db")) as connection:
            dump = "\n".join(connection.iterdump())
    (SAMPLES / f"version-{len(MIGRATIONS)}.sql").write_text(dump + "\n")
