"""The SQL of `forget`: find what the store holds about one user or tenant, and remove it."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from wakeline.schema import attributes as attr
from wakeline.schema import labels
from wakeline.schema.enums import FINISHED
from wakeline.schema.rows import RunRow
from wakeline.store import change_tables, run_search, run_table, spans, spending
from wakeline.store.engine import Tx, in_parts, marks
from wakeline.store.spans import SpanRow

Key = tuple[str, str]  # a label or `user_id`, and its value

# How many runs beside theirs are looked at, for one that is somebody else's
_OTHERS = 1000
# A forgotten run's rows in these tables are deleted. Decisions go with their approvals.
_DELETED = ("bookmarks", "checkpoints", "commits", "deliveries", "escalations", "run_labels")
_BLANKED = {"outcomes": "note", "scores": "note", "signals": "reason"}
COVERED = {*_DELETED, *_BLANKED, "runs", "spans", "approvals", "decisions", "changes", "outbox"}
COVERED |= {"meter_keys", "switches", "limits"}
# Figures, digests, and the names of agents, tools, cases and versions
IMPERSONAL = {"batches", "changes_head", "drops", "evidence", "meta", "processes"}
IMPERSONAL |= {"meters", "meter_holds", "meter_notices"}

_KEPT_ATTRIBUTES = {
    *(attr.KIND, attr.RUN_ID, attr.STATUS, attr.OPERATION, attr.PROVIDER, attr.RESPONSE_MODEL),
    *(attr.COST, attr.COST_LEAVES_OUT, attr.TIME_TO_FIRST_CHUNK, attr.ERROR_TYPE, *attr.TOKENS),
    *(attr.RUN_STATUS, attr.RUN_VERSION, *attr.NAME_BY_KIND.values()),
}


class Subject(NamedTuple):
    """Whom to forget: labels, and `user_id` as if it were one. All must match."""

    keys: Mapping[str, str]

    def is_in(self, found: Mapping[str, Any]) -> bool:
        return all(found.get(name) == value for name, value in self.keys.items())

    def may_be_in(self, found: Mapping[str, Any]) -> bool:
        return all(found.get(name) in (None, value) for name, value in self.keys.items())

    @property
    def only_key(self) -> Key | None:
        """A limit's key is theirs only if that alone names them."""
        return next(iter(self.keys.items())) if len(self.keys) == 1 else None


def keys_of_span(attributes: Mapping[str, Any], user_id: str | None = None) -> dict[str, Any]:
    return {**labels.of_span(attributes), "user_id": attributes.get(attr.USER_ID) or user_id}


def _keys_of_run(row: RunRow) -> dict[str, Any]:
    return {**labels.decode(row.labels), "user_id": row.user_id}


def _present(found: Iterable[Mapping[str, Any]]) -> set[Key]:
    return {(name, str(value)) for keys in found for name, value in keys.items() if value}


class Erasure:
    """Building it only reads."""

    def __init__(self, tx: Tx, subject: Subject) -> None:
        self._tx, self.subject = tx, subject
        self.unfinished: set[str] = set()
        self._rows = self._find_runs()
        self.runs = {row.id for row in self._rows}
        self.spans = self._find_spans()
        self.span_ids = {(span.trace_id, span.span_id) for span in self.spans}
        self.approvals = self._find_approvals()
        self.changes = self._find_changes()
        self._own, shared = self._sort_keys()
        # A label that others have too names nobody, and totals by it need it.
        asked = () if "user_id" in subject.keys else subject.keys.items()
        self.kept = {key for key in shared if key[0] != "user_id" and key not in asked}

    def _find_runs(self) -> list[RunRow]:
        tx, keys = self._tx, dict(self.subject.keys)
        wanted = run_search.Filter(user_id=keys.pop("user_id", None), labels=keys)
        tests, params = run_search.conditions(wanted)
        theirs = f"""WITH RECURSIVE family (member) AS (
            SELECT id FROM runs WHERE {" AND ".join(tests)}
            UNION SELECT id FROM runs JOIN family ON parent_id = member
        ) SELECT member FROM family"""
        rows = run_table.where(tx, f"id IN ({theirs})", params)
        rows = [row for row in rows if self.subject.may_be_in(_keys_of_run(row))]
        return self._finished(rows)

    def _finished(self, rows: list[RunRow]) -> list[RunRow]:
        """A run that waits or goes on needs its data, and that of the runs inside it."""
        roots = run_table.with_ids(self._tx, list({row.root_id for row in rows}))
        going = {row.id for row in (*rows, *roots) if row.status not in FINISHED}
        self.unfinished |= {row.id for row in rows if going & {row.id, row.root_id}}
        return [row for row in rows if row.id not in self.unfinished]

    def _find_spans(self) -> list[SpanRow]:
        """Their runs' spans, their calls in other runs or in none, and what lies around those."""
        tx, subject = self._tx, self.subject
        found = {
            span.seq: span
            for span in spans.of_runs(tx, self.runs)
            if subject.may_be_in(keys_of_span(span.attributes))
        }
        either = " OR ".join(["attributes LIKE ?"] * len(subject.keys))
        named = spans.where(tx, either, [_like(f'"{value}"') for value in subject.keys.values()])
        named = [span for span in named if span.seq not in found]
        hosts = run_table.with_ids(tx, list({span.run_id for span in named if span.run_id}))
        users = {row.id: row.user_id for row in hosts}
        named = [
            span
            for span in named
            if subject.is_in(keys_of_span(span.attributes, users.get(span.run_id or "")))
        ]
        used = {span.run_id for span in named}
        self._finished([row for row in hosts if row.id in used])
        found |= {span.seq: span for span in named if span.run_id not in self.unfinished}
        for trace_id in {span.trace_id for span in found.values()}:
            found |= {span.seq: span for span in self._around(trace_id, found)}
        return list(found.values())

    def _around(self, trace_id: str, found: Mapping[int, SpanRow]) -> Iterable[SpanRow]:
        """Spans that name nobody: all of them if the trace is theirs, else those below theirs."""
        whole = spans.of_trace(self._tx, trace_id)
        rest = [span for span in whole if span.seq not in found]
        if not any(span.kind or span.run_id for span in rest):
            return [span for span in rest if self.subject.may_be_in(keys_of_span(span.attributes))]
        below = defaultdict(list)
        for span in rest:
            if not span.kind and span.run_id not in self.unfinished:
                below[span.parent_id].append(span)
        reached = [span for span in whole if span.seq in found]
        for span in reached:
            reached += below.pop(span.span_id, ())
        return reached

    def _find_approvals(self) -> set[str]:
        of_spans = {span.attributes.get(attr.APPROVAL_ID) for span in self.spans}
        rows = self._tx.query("SELECT id, run_id, caller_id, labels FROM approvals")
        named = [
            (approval_id, caller)
            for approval_id, _, caller, own in rows
            if approval_id in of_spans or self.subject.is_in(labels.decode(own))
        ]
        self._finished(run_table.with_ids(self._tx, list({caller for _, caller in named})))
        theirs = {approval_id for approval_id, caller in named if caller not in self.unfinished}
        return theirs | {approval_id for approval_id, _, caller, _ in rows if caller in self.runs}

    def _find_changes(self) -> set[str]:
        calls = {span.span_id for span in self.spans}
        hosts = {span.run_id for span in self.spans if span.run_id}
        return {
            change.id
            for change in change_tables.of_runs(self._tx, list(self.runs | hosts))
            if change.run_id in self.runs or change.execution_id in calls
        }

    def _sort_keys(self) -> tuple[set[Key], set[Key]]:
        """Of the keys on their runs and calls: those that are theirs alone, and the rest."""
        tx, theirs = self._tx, self.runs | self.unfinished
        # A run around theirs may have their label, though it names no user.
        around = {id_ for row in self._rows for id_ in (row.parent_id, row.root_id)}
        named = {key} if (key := self.subject.only_key) else set()
        of_runs = _present(map(_keys_of_run, self._rows))
        keys = of_runs | _present(keys_of_span(span.attributes) for span in self.spans)

        def is_others(key: Key, run_id: str | None, user_id: str | None) -> bool:
            # One user's label, such as an address, is no less personal under another tenant.
            is_same_user = key[0] != "user_id" and ("user_id", user_id) in keys
            is_around = user_id is None and run_id is not None and run_id in around
            return run_id not in theirs and not (is_same_user or is_around)

        shared = {
            key
            for key in keys - named
            if any(
                is_others(key, *run)
                for run in run_table.having(tx, *key, limit=len(theirs | around) + _OTHERS)
            )
        }
        if left := keys - of_runs - named - shared:  # no index has the labels of calls
            for span, run in spending.model_calls(tx, 0, spending.END_OF_TIME):
                if (span.trace_id, span.span_id) not in self.span_ids:
                    found = keys_of_span(span.attributes, run.user_id)
                    both = left & _present([found])
                    shared |= {key for key in both if is_others(key, span.run_id, found["user_id"])}
                    if left <= shared:
                        break
        return (keys | named) - shared, shared

    def _is_named_in(self, where: Mapping[str, str]) -> bool:
        return self.subject.is_in(where) or ("user_id", where.get("user_id")) in self._own

    def rules_in_force(self) -> list[str]:
        """The limits and switches that name them. Removing one would open a gate."""
        sql = "SELECT name, options FROM limits"
        limits = [(name, json.loads(text).get("where")) for name, text in self._tx.query(sql)]
        sql = "SELECT name, labels FROM switches WHERE enabled_ns IS NULL"
        switches = [(name, labels.decode(text)) for name, text in self._tx.query(sql)]
        return [
            f"{what} {name!r}"
            for what, rules in (("the limit", limits), ("the switch on", switches))
            for name, where in rules
            if self._is_named_in(where or {})
        ]

    def apply(self) -> None:
        # The higher revision keeps a write that is still on its way from bringing the row back.
        self._each(
            "UPDATE runs SET user_id = NULL, conversation_id = NULL, labels = NULL,"
            f" revision = revision + {2**32},"
            " reason = CASE status WHEN 'aborted' THEN 'aborted' ELSE reason END WHERE id",
            self.runs,
        )
        for table in _DELETED:
            self._each(f"DELETE FROM {table} WHERE run_id", self.runs)
        self._restore_kept_labels()
        for table, column in _BLANKED.items():
            self._each(f"UPDATE {table} SET {column} = NULL WHERE run_id", self.runs)
        self._each("DELETE FROM deliveries WHERE approval_id", self.approvals)
        self._each("DELETE FROM decisions WHERE approval_id", self.approvals)
        self._each("DELETE FROM approvals WHERE id", self.approvals)
        self._strip_spans()
        self._remove_mentions()
        change_tables.blank(self._tx, list(self.changes))

    def _kept_of(self, found: Mapping[str, str]) -> dict[str, str]:
        return dict(key for key in found.items() if key in self.kept)

    def _restore_kept_labels(self) -> None:
        rows = []
        for row in self._rows:
            if kept := labels.encode(self._kept_of(labels.decode(row.labels))):
                self._tx.execute("UPDATE runs SET labels = ? WHERE id = ?", [kept, row.id])
                rows.append(row._replace(labels=kept))
        run_table.index_labels(self._tx, rows)

    def _strip_spans(self) -> None:
        self._each("DELETE FROM spans WHERE seq", [s.seq for s in self.spans if not s.kind])
        sql = """UPDATE spans SET attributes = ?, span_name = name, status_message = NULL,
            events = NULL, links = NULL, digests = NULL WHERE seq = ?"""
        for span in self.spans:
            if span.kind:
                kept = {k: v for k, v in span.attributes.items() if k in _KEPT_ATTRIBUTES}
                for name, value in self._kept_of(labels.of_span(span.attributes)).items():
                    kept[attr.LABEL_PREFIX + name] = value
                self._tx.execute(sql, [json.dumps(kept), span.seq])

    def _remove_mentions(self) -> None:
        """What names them outside their runs: webhooks, lifted switches, and limits' keys."""
        tx = self._tx
        lifted = tx.query("SELECT id, labels FROM switches WHERE enabled_ns IS NOT NULL")
        theirs = [id_ for id_, where in lifted if self._is_named_in(labels.decode(where))]
        self._each("DELETE FROM switches WHERE id", theirs)
        metered = tx.query("SELECT meter, label, value FROM meter_keys")
        theirs = [meter for meter, *key in metered if tuple(key) in self._own]
        self._each("DELETE FROM meter_keys WHERE meter", theirs)
        names = {"user_id", *self.subject.keys, *(name for _, name, _ in metered)}
        keys = [key for key in self._own if key[0] in names]
        values, phrases = {value for _, value in keys}, ["for {} {!r}".format(*key) for key in keys]

        def is_refusal(reason: object) -> bool:
            return isinstance(reason, str) and any(phrase in reason for phrase in phrases)

        def tells_of(data: Mapping[str, Any], prefix: str = "") -> bool:
            return (
                self.subject.is_in(data.get("labels") or {})
                or (isinstance(key := data.get(f"{prefix}key"), str) and key in values)
                or is_refusal(data.get(f"{prefix}reason"))
            )

        waiting = tx.query("SELECT id, body FROM deliveries WHERE body LIKE '{%'")
        theirs = [id_ for id_, body in waiting if tells_of(json.loads(body).get("data", {}))]
        self._each("DELETE FROM deliveries WHERE id", theirs)
        found = tx.query("SELECT id, reason FROM escalations WHERE source = 'limit'")
        self._each("DELETE FROM escalations WHERE id", [i for i, why in found if is_refusal(why)])
        for seq, text in tx.query("SELECT seq, events FROM spans WHERE events LIKE ?", ["%limit%"]):
            events = json.loads(text)
            kept = [each for each in events if not tells_of(each[-1], attr.EVENT_PREFIX)]
            if kept != events:
                tx.execute("UPDATE spans SET events = ? WHERE seq = ?", [json.dumps(kept), seq])

    def clear_outbox(self, without: Callable[[bytes], tuple[bytes, int]], *, dry_run: bool) -> int:
        """`without` gives a request less their spans, and how many those were."""
        tx, total = self._tx, 0
        for (batch,) in tx.query("SELECT id FROM outbox"):
            for (old,) in tx.query("SELECT payload FROM outbox WHERE id = ?", [batch]):
                new, removed = without(bytes(old))
                total += removed
                if removed and not dry_run:
                    sql = "UPDATE outbox SET payload = ?, bytes = ?, spans = spans - ? WHERE id = ?"
                    tx.execute(sql, [new, len(new), removed, batch])
                    tx.execute("DELETE FROM outbox WHERE id = ? AND spans <= 0", [batch])
        return total

    def _each(self, start: str, ids: Iterable[object]) -> None:
        for some in in_parts(list(ids)):
            self._tx.execute(f"{start} IN ({marks(len(some))})", some)


def _like(text: str) -> str:
    """A pattern that finds at least this text in JSON, however that escapes its characters."""
    return (
        "%" + "".join(c if c.isascii() and (c.isalnum() or c == '"') else "%" for c in text) + "%"
    )
