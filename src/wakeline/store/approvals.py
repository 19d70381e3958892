"""SQL for approval requests.

Decisions have a table of their own, so that a database role can be allowed to ask but not to grant.
"""

import json
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from wakeline.schema import labels
from wakeline.schema.enums import ApprovalStatus
from wakeline.schema.errors import ApprovalNotFound
from wakeline.store import run_table
from wakeline.store.engine import Tx, in_parts, marks

if TYPE_CHECKING:
    from wakeline.schema.oversight import ApprovalRequest


class ApprovalRow(NamedTuple):
    id: str
    run_id: str  # the outermost run
    caller_id: str  # the run whose tool asked
    agent: str
    tool: str
    digest: str  # a fingerprint of the tool and the exact arguments
    arguments: str  # redacted JSON
    reason: str
    requested_ns: int
    expires_ns: int
    waived: int = 0
    cancelled: int = 0
    superseded: int = 0  # a continued run must ask again
    used_ns: int | None = None  # when a call acted on the outcome
    result: str | None = None  # JSON, kept while the run can be continued
    labels: str | None = None  # JSON
    parameters: str | None = None  # the JSON schema of the arguments that can be corrected
    captured: str | None = None  # redacted JSON
    variables: str | None = None  # JSON: digests of what the tool has captured or bound
    # From `decisions`
    approved: int | None = None
    decided_by: str | None = None
    note: str | None = None
    decided_ns: int | None = None
    counted: int | None = None  # the deciding process recorded the metric
    corrections: str | None = None  # JSON

    @property
    def status(self) -> ApprovalStatus:
        if self.waived:
            return ApprovalStatus.WAIVED
        if self.approved is not None:
            return ApprovalStatus.APPROVED if self.approved else ApprovalStatus.DENIED
        if self.cancelled:
            return ApprovalStatus.CANCELLED
        expired = time.time_ns() >= self.expires_ns
        return ApprovalStatus.EXPIRED if expired else ApprovalStatus.PENDING

    @property
    def is_pending(self) -> bool:
        return self.status is ApprovalStatus.PENDING

    @property
    def granted(self) -> bool:
        return bool(self.waived or self.approved)

    @property
    def refusal(self) -> str:
        if self.approved is None:
            return f"the request to call {self.tool} expired with no decision"
        return f"the call to {self.tool} was denied" + (
            f" by {self.decided_by}" if self.decided_by else ""
        )

    @property
    def outcome(self) -> dict[str, Any]:
        """The data of its `approval.decided` event."""
        until = self.decided_ns or (self.requested_ns if self.waived else self.expires_ns)
        return {
            "approval_id": self.id,
            "tool": self.tool,
            "status": self.status.value,
            "by": self.decided_by,
            "waited_seconds": (until - self.requested_ns) / 1e9,
        }

    def record(self) -> "ApprovalRequest":
        from wakeline.schema.oversight import ApprovalRequest, Decision
        from wakeline.schema.record import moment

        decision = None
        if self.decided_ns is not None:
            decision = Decision(
                self.granted,
                self.decided_by,
                self.note,
                decided_at=moment(self.decided_ns),
                arguments=json.loads(self.corrections or "null"),
            )
        parameters = json.loads(self.parameters or "{}")
        return ApprovalRequest(
            id=self.id,
            run_id=self.run_id,
            agent=self.agent,
            tool=self.tool,
            arguments=json.loads(self.arguments),
            reason=self.reason,
            status=self.status,
            requested_at=moment(self.requested_ns),
            expires_at=moment(self.expires_ns),
            decision=decision,
            labels=labels.decode(self.labels),
            correctable=list(parameters.get("properties", ())),
            parameters=parameters,
            captured=json.loads(self.captured or "{}"),
        )


_REQUEST = ApprovalRow._fields[: ApprovalRow._fields.index("approved")]
_DECISION = ApprovalRow._fields[len(_REQUEST) :]
_SELECT = (
    f"SELECT a.{', a.'.join(_REQUEST)}, d.{', d.'.join(_DECISION)}"
    " FROM approvals a LEFT JOIN decisions d ON d.approval_id = a.id"
)
_UNDECIDED = "NOT EXISTS (SELECT 1 FROM decisions d WHERE d.approval_id = approvals.id)"
_OPEN = "a.cancelled + a.waived = 0 AND d.approval_id IS NULL"
_UNDER_AGENT = """(a.agent IN ({0}) OR EXISTS (WITH RECURSIVE line (member) AS (
        SELECT a.caller_id UNION SELECT parent_id FROM runs JOIN line ON runs.id = member
    ) SELECT 1 FROM line JOIN runs ON runs.id = member WHERE runs.agent || '' IN ({0})))"""
_WITH_STATUS = {
    ApprovalStatus.PENDING: f"{_OPEN} AND a.expires_ns > ?",
    ApprovalStatus.EXPIRED: f"{_OPEN} AND a.expires_ns <= ?",
    ApprovalStatus.APPROVED: "d.approved = 1",
    ApprovalStatus.DENIED: "d.approved = 0",
    ApprovalStatus.CANCELLED: "a.cancelled = 1 AND d.approval_id IS NULL",
    ApprovalStatus.WAIVED: "a.waived = 1",
}


def _where(tx: Tx, condition: str, *params: Any) -> list[ApprovalRow]:
    rows = tx.query(f"{_SELECT} WHERE {condition} ORDER BY a.requested_ns, a.id", params)
    return [ApprovalRow(*row) for row in rows]


def get(tx: Tx, approval_id: str) -> ApprovalRow | None:
    return next(iter(_where(tx, "a.id = ?", approval_id)), None)


def select(
    tx: Tx,
    status: ApprovalStatus | None,
    agent: str | None,
    having: Mapping[str, str],
    limit: int | None,
) -> list[ApprovalRow]:
    """Oldest first if they are pending, else newest first."""
    tests = [_WITH_STATUS[status] if status else "1 = 1"]
    params: list[Any] = [time.time_ns()] * tests[0].count("?")
    if agent is not None:
        names = [agent, *run_table.agents_called(tx, [agent])]
        tests.append(_UNDER_AGENT.format(marks(len(names))))
        params += names * 2
    for name, value in having.items():
        # Whether the JSON has this pair. SQLite's LIKE would ignore letter case.
        tests.append("replace(a.labels, ?, '') <> a.labels")
        params.append(json.dumps({name: value})[1:-1])
    way = "ASC" if status is ApprovalStatus.PENDING else "DESC"
    sql = f"{_SELECT} WHERE {' AND '.join(tests)} ORDER BY a.requested_ns {way}, a.id {way}"
    sql += "" if limit is None else f" LIMIT {limit:d}"
    return [ApprovalRow(*row) for row in tx.query(sql, params)]


def resolve(tx: Tx, ref: str) -> ApprovalRow:
    """Find a request by its id, or by the start of it."""
    start = str(ref).strip().lower()
    rows = _where(tx, "a.id >= ? AND a.id < ?", start, start + "g") if start.isalnum() else []
    if len(rows) != 1:
        problem = (
            f"{len(rows)} approval requests start with"
            if rows
            else "no approval request has the id"
        )
        raise ApprovalNotFound(f"{problem} {ref!r}; `wakeline approvals` lists those that wait")
    return rows[0]


def matching(tx: Tx, run_id: str, tool: str, digest: str) -> list[ApprovalRow]:
    """The requests whose fingerprint starts with this digest of the arguments."""
    condition = (
        "a.run_id = ? AND substr(a.digest, 1, 32) = ? AND a.tool = ?"
        " AND a.cancelled + a.superseded = 0"
    )
    return _where(tx, condition, run_id, digest, tool)


def of_run(tx: Tx, run_id: str) -> list[ApprovalRow]:
    return _where(tx, "a.run_id = ? OR a.caller_id = ?", run_id, run_id)


def asked_by(tx: Tx, run_ids: Sequence[str]) -> list[ApprovalRow]:
    parts = in_parts(run_ids)
    return [
        row for some in parts for row in _where(tx, f"a.caller_id IN ({marks(len(some))})", *some)
    ]


def users(tx: Tx, ids: Sequence[str]) -> dict[str, str]:
    """The user of the run that asked, for each of these requests that has one."""
    sql = """SELECT a.id, user_id FROM approvals a JOIN runs ON runs.id = a.caller_id
        WHERE user_id IS NOT NULL AND a.id IN ({})"""
    return dict(
        row for some in in_parts(ids) for row in tx.query(sql.format(marks(len(some))), some)
    )


def pending(tx: Tx) -> list[ApprovalRow]:
    return _where(tx, _WITH_STATUS[ApprovalStatus.PENDING], time.time_ns())


def count_pending(tx: Tx) -> int:
    tables = "approvals a LEFT JOIN decisions d ON d.approval_id = a.id"
    sql = f"SELECT count(*) FROM {tables} WHERE {_WITH_STATUS[ApprovalStatus.PENDING]}"
    return int(tx.query(sql, (time.time_ns(),))[0][0])


def add(tx: Tx, row: ApprovalRow) -> None:
    tx.execute(
        f"INSERT INTO approvals ({', '.join(_REQUEST)}) VALUES ({marks(len(_REQUEST))})",
        row[: len(_REQUEST)],
    )


def add_decision(tx: Tx, row: ApprovalRow) -> None:
    tx.execute(
        f"INSERT INTO decisions (approval_id, run_id, {', '.join(_DECISION)})"
        f" VALUES ({marks(2 + len(_DECISION))})",
        (row.id, row.run_id, *row[len(_REQUEST) :]),
    )


def set_used(tx: Tx, approval_id: str, used_ns: int | None) -> None:
    tx.execute("UPDATE approvals SET used_ns = ? WHERE id = ?", (used_ns, approval_id))


def set_result(tx: Tx, approval_id: str, result: str) -> None:
    tx.execute("UPDATE approvals SET result = ? WHERE id = ?", (result, approval_id))


def supersede(tx: Tx, approval_id: str) -> None:
    tx.execute("UPDATE approvals SET superseded = 1 WHERE id = ?", (approval_id,))


def cancel(tx: Tx, approval_id: str) -> None:
    """Withdraw a request, unless it has been decided or has expired."""
    tx.execute(
        "UPDATE approvals SET cancelled = 1"
        f" WHERE id = ? AND waived = 0 AND expires_ns > ? AND {_UNDECIDED}",
        (approval_id, time.time_ns()),
    )


def drop_results(tx: Tx, run_id: str) -> None:
    tx.execute("UPDATE approvals SET result = NULL WHERE run_id = ?", (run_id,))
