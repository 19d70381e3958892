"""The approvals that a continued run has got past, though it does not make their calls again.

A framework that goes on from a kept conversation skips the calls whose results are in it. A later
call with the same arguments is another call, and must not be given the earlier one's outcome.
"""

import json
from collections.abc import Iterable
from itertools import pairwise

from wakeline.pipeline.records import CallRecord, LiveRun
from wakeline.schema.enums import RunStatus
from wakeline.store import Tx, bookmarks
from wakeline.store import run_table as stored_runs
from wakeline.store.approvals import ApprovalRow


def note(tx: Tx, run: LiveRun, call: CallRecord, approval_id: str) -> None:
    """Keep the ids of the model's tool calls, and of the runs, inside which `call` is made."""
    if calls := [id_ for each in call.outwards() if (id_ := getattr(each, "call_id", None))]:
        # A model may use an id again, and then it says nothing of this call.
        calls = [id_ for id_ in calls if id_ not in run.root.answered]
        place = json.dumps({"calls": calls, "runs": [each.id for each in run.lineage]})
        bookmarks.put_state(tx, f"approval {approval_id}", run.root.id, place)


def pass_over(tx: Tx, root: LiveRun, requests: Iterable[ApprovalRow]) -> None:
    for request in requests if root.answered else ():
        if request.used_ns and request.id not in root.passed and _is_answered(tx, root, request):
            with root.lock:
                root.passed.add(request.id)


def _is_answered(tx: Tx, root: LiveRun, request: ApprovalRow) -> bool:
    if (kept := bookmarks.state(tx, f"approval {request.id}")) is None:
        return False
    place = json.loads(kept)
    if any(id_ in root.answered for id_ in place["calls"]):
        return True
    members = (child for child, parent in pairwise(place["runs"]) if parent in root.answered)
    rows = (stored_runs.get(tx, child) for child in members)
    return any(row and row.status == RunStatus.COMPLETED for row in rows)
