"""The tables, and how an older store gets them.

A released version is never edited: a change is a new list in `MIGRATIONS`.

Column types are TEXT, INTEGER (64 bits), REAL, BLOB and `INTEGER PRIMARY KEY AUTOINCREMENT`.
They are translated for PostgreSQL. A `?` is the time of the migration, in nanoseconds.
"""

import time
from collections.abc import Callable

from wakeline.store import format_2
from wakeline.store.engine import Misconfigured, Outdated, Tx

VERSION_1 = [
    """CREATE TABLE runs (
        id TEXT PRIMARY KEY,
        parent_id TEXT,
        root_id TEXT NOT NULL,
        ordinal INTEGER NOT NULL,
        kind TEXT NOT NULL,
        agent TEXT NOT NULL,
        case_name TEXT,
        version TEXT,
        conversation_id TEXT,
        user_id TEXT,
        status TEXT NOT NULL,
        reason TEXT,
        trace_id TEXT,
        span_id TEXT,
        started_ns INTEGER NOT NULL,
        ended_ns INTEGER,
        seconds REAL NOT NULL,
        input_tokens INTEGER,
        output_tokens INTEGER,
        cache_read_tokens INTEGER,
        cache_write_tokens INTEGER,
        reasoning_tokens INTEGER,
        cost REAL,
        unpriced_calls INTEGER NOT NULL,
        unmetered_calls INTEGER NOT NULL,
        model_calls INTEGER NOT NULL,
        tool_calls INTEGER NOT NULL,
        risk REAL,
        state TEXT NOT NULL,
        attempt INTEGER NOT NULL,
        revision INTEGER NOT NULL,
        owner TEXT NOT NULL,
        written_ns INTEGER NOT NULL
    )""",
    "CREATE INDEX runs_by_start ON runs (started_ns)",
    "CREATE INDEX runs_by_agent ON runs (agent, started_ns)",
    "CREATE INDEX runs_by_status ON runs (status, started_ns)",
    "CREATE INDEX runs_by_parent ON runs (parent_id) WHERE parent_id IS NOT NULL",
    "CREATE INDEX runs_at_work ON runs (owner) WHERE ended_ns IS NULL",
    """CREATE TABLE spans (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        trace_id TEXT NOT NULL,
        span_id TEXT NOT NULL,
        parent_id TEXT,
        run_id TEXT,
        kind TEXT,
        name TEXT NOT NULL,
        span_name TEXT NOT NULL,
        status TEXT NOT NULL,
        started_ns INTEGER NOT NULL,
        ended_ns INTEGER NOT NULL,
        input_tokens INTEGER,
        output_tokens INTEGER,
        cache_read_tokens INTEGER,
        cache_write_tokens INTEGER,
        reasoning_tokens INTEGER,
        cost REAL,
        service TEXT,
        status_message TEXT,
        attributes TEXT NOT NULL,
        events TEXT,
        links TEXT,
        written_ns INTEGER NOT NULL
    )""",
    "CREATE UNIQUE INDEX spans_by_trace ON spans (trace_id, span_id, started_ns)",
    "CREATE INDEX spans_by_run ON spans (run_id) WHERE run_id IS NOT NULL",
    "CREATE INDEX spans_outside_runs ON spans (started_ns) WHERE run_id IS NULL",
    """CREATE INDEX spans_of_failed_tools ON spans (run_id)
        WHERE kind = 'tool' AND status = 'failed'""",
    "CREATE INDEX spans_of_phases ON spans (run_id) WHERE kind = 'phase'",
    # Spans that wait for a collector, as OTLP requests.
    """CREATE TABLE outbox (
        id TEXT PRIMARY KEY,
        endpoint TEXT NOT NULL,
        label TEXT NOT NULL,
        owner TEXT NOT NULL,
        created_ns INTEGER NOT NULL,
        spans INTEGER NOT NULL,
        bytes INTEGER NOT NULL,
        payload BLOB NOT NULL
    )""",
    "CREATE INDEX outbox_by_owner ON outbox (endpoint, owner, created_ns)",
    # With the sizes, so that holding the outbox to its limit reads no payload.
    "CREATE INDEX outbox_by_age ON outbox (created_ns, bytes)",
    """CREATE TABLE approvals (
        id TEXT PRIMARY KEY,
        run_id TEXT NOT NULL,
        caller_id TEXT NOT NULL,
        agent TEXT NOT NULL,
        tool TEXT NOT NULL,
        digest TEXT NOT NULL,
        arguments TEXT NOT NULL,
        reason TEXT NOT NULL,
        requested_ns INTEGER NOT NULL,
        expires_ns INTEGER NOT NULL,
        waived INTEGER NOT NULL,
        cancelled INTEGER NOT NULL,
        superseded INTEGER NOT NULL,
        used_ns INTEGER,
        result TEXT
    )""",
    "CREATE INDEX approvals_by_run ON approvals (run_id, digest)",
    "CREATE INDEX approvals_by_caller ON approvals (caller_id)",
    "CREATE INDEX approvals_by_expiry ON approvals (expires_ns)",
    # A decision that outlived its request would grant any new one that took the same id.
    """CREATE TABLE decisions (
        approval_id TEXT PRIMARY KEY REFERENCES approvals ON DELETE CASCADE,
        run_id TEXT NOT NULL,
        approved INTEGER NOT NULL,
        decided_by TEXT,
        note TEXT,
        decided_ns INTEGER NOT NULL,
        counted INTEGER NOT NULL
    )""",
    "CREATE INDEX decisions_by_run ON decisions (run_id)",
    """CREATE TABLE checkpoints (
        run_id TEXT PRIMARY KEY,
        name TEXT,
        state TEXT NOT NULL,
        position TEXT NOT NULL,
        created_ns INTEGER NOT NULL
    )""",
    """CREATE TABLE escalations (
        id TEXT PRIMARY KEY,
        run_id TEXT NOT NULL,
        agent TEXT NOT NULL,
        source TEXT NOT NULL,
        reason TEXT NOT NULL,
        created_ns INTEGER NOT NULL
    )""",
    "CREATE INDEX escalations_by_run ON escalations (run_id)",
    """CREATE TABLE commits (
        run_id TEXT PRIMARY KEY,
        agent TEXT NOT NULL,
        summary TEXT NOT NULL,
        automatic INTEGER NOT NULL,
        created_ns INTEGER NOT NULL
    )""",
    "CREATE INDEX commits_by_agent ON commits (agent)",
    # Which run a framework's own saved state belongs to, by a digest of that state's name.
    """CREATE TABLE bookmarks (
        digest TEXT PRIMARY KEY,
        run_id TEXT NOT NULL,
        passed TEXT NOT NULL
    )""",
    "CREATE INDEX bookmarks_by_run ON bookmarks (run_id)",
    # A person's standing request to pause or abort a run.
    """CREATE TABLE signals (
        run_id TEXT PRIMARY KEY,
        action TEXT NOT NULL,
        reason TEXT
    )""",
    # The ledger's hash chain. Nothing updates or deletes a link, not even `cleanup`.
    """CREATE TABLE changes (
        position INTEGER PRIMARY KEY,
        number INTEGER NOT NULL,
        is_note INTEGER NOT NULL,
        id TEXT NOT NULL,
        run_id TEXT NOT NULL,
        target TEXT NOT NULL,
        body TEXT NOT NULL,
        previous TEXT NOT NULL,
        hash TEXT NOT NULL
    )""",
    "CREATE INDEX changes_by_id ON changes (id)",
    "CREATE INDEX changes_by_run ON changes (run_id)",
    "CREATE INDEX changes_by_target ON changes (target)",
    """CREATE TABLE changes_head (
        id INTEGER PRIMARY KEY,
        position INTEGER NOT NULL,
        number INTEGER NOT NULL,
        hash TEXT NOT NULL
    )""",
    # What each finished run says about its agent and its case. It outlives the run's own row.
    """CREATE TABLE evidence (
        run_id TEXT PRIMARY KEY,
        ended_ns INTEGER NOT NULL,
        agent TEXT NOT NULL,
        version TEXT NOT NULL,
        case_name TEXT,
        nested INTEGER NOT NULL,
        ending TEXT NOT NULL,
        steps INTEGER NOT NULL DEFAULT 0,
        seconds REAL NOT NULL DEFAULT 0,
        tokens INTEGER NOT NULL DEFAULT 0,
        tools TEXT,
        marks TEXT
    )""",
    "CREATE INDEX evidence_by_agent ON evidence (agent, ended_ns)",
    "CREATE INDEX evidence_by_case ON evidence (case_name, ended_ns) WHERE case_name IS NOT NULL",
    """CREATE INDEX evidence_by_agent_and_case ON evidence (agent, case_name, ended_ns)
        WHERE case_name IS NOT NULL""",
    """CREATE INDEX evidence_of_failures ON evidence (agent, version, ended_ns)
        WHERE ending IN ('failure', 'declared_failure')""",
    # Outcomes earn waivers, so whom they credit is kept where a worker's role cannot write.
    """CREATE TABLE outcomes (
        run_id TEXT PRIMARY KEY,
        ended_ns INTEGER NOT NULL,
        agent TEXT NOT NULL,
        version TEXT NOT NULL,
        passed INTEGER NOT NULL,
        note TEXT,
        recorded_ns INTEGER NOT NULL
    )""",
    "CREATE INDEX outcomes_by_version ON outcomes (agent, version, ended_ns)",
    """CREATE TABLE drops (
        what TEXT NOT NULL,
        cause TEXT NOT NULL,
        number INTEGER NOT NULL,
        last_ns INTEGER NOT NULL,
        PRIMARY KEY (what, cause)
    )""",
    # Used on PostgreSQL alone, where a writer may be on another machine.
    """CREATE TABLE processes (
        owner TEXT PRIMARY KEY,
        seen REAL NOT NULL
    )""",
    # Also PostgreSQL's: each process's last batch, as the answer to a COMMIT can be lost.
    """CREATE TABLE batches (
        owner TEXT PRIMARY KEY,
        token TEXT NOT NULL,
        written_ns INTEGER NOT NULL
    )""",
]

# Entry n takes a store from version n to version n + 1.
MIGRATIONS = [VERSION_1, format_2.STATEMENTS]

# Tables whose rows go when `cleanup` removes the run that their `run_id` names.
RUN_TABLES = [
    "approvals",
    "bookmarks",
    "checkpoints",
    "commits",
    "decisions",
    "deliveries",
    "escalations",
    "run_labels",
    "scores",
    "signals",
    "spans",
]


def is_current(tx: Tx, *, exists: bool = True) -> bool:
    """Whether the schema is the newest that we know. Also takes the store's key."""
    return exists and _version(tx) == len(MIGRATIONS)


def migrate(tx: Tx, translate: Callable[[str], str] = str) -> int:
    """Returns the version that it found.

    The caller holds a lock, so of several processes one does the work and the rest find none.
    """
    tx.execute("CREATE TABLE IF NOT EXISTS meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
    first = [("version", "0"), ("key", tx.engine.key.hex())]
    tx.insert("meta (name, value)", first, "ON CONFLICT DO NOTHING")
    found = _version(tx)
    if 0 < found < len(MIGRATIONS) and not tx.engine.may_upgrade:
        raise Outdated(
            f"the store at {tx.engine.location} was written by an older wakeline, which could not "
            "use it after an upgrade. It was left untouched: run `wakeline runs` to upgrade it"
        )
    for statements in MIGRATIONS[found:]:
        for statement in statements:
            tx.execute(translate(statement), [time.time_ns()] * statement.count("?"))
    tx.execute("UPDATE meta SET value = ? WHERE name = 'version'", [str(len(MIGRATIONS))])
    return found


def _version(tx: Tx) -> int:
    engine = tx.engine
    meta = {row[0]: row[1] for row in tx.query("SELECT name, value FROM meta")}
    version = int(meta["version"])
    if version > len(MIGRATIONS):
        raise Misconfigured(
            f"the store at {engine.location} was written by a newer wakeline (format {version}; "
            f"this one reads up to {len(MIGRATIONS)}). It was left untouched: upgrade wakeline"
        )
    engine.key = bytes.fromhex(meta["key"])
    return version
