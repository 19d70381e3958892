"""What format 2 adds to a store."""

_LABELS = [
    "ALTER TABLE runs ADD COLUMN labels TEXT",
    "ALTER TABLE approvals ADD COLUMN labels TEXT",
    # The same as `runs.labels`, to search by.
    """CREATE TABLE run_labels (
        run_id TEXT NOT NULL,
        name TEXT NOT NULL,
        value TEXT NOT NULL,
        started_ns INTEGER NOT NULL,
        PRIMARY KEY (run_id, name)
    )""",
    "CREATE INDEX run_labels_by_value ON run_labels (name, value, started_ns)",
]

_SCORES = [
    # `folded` is the name without its letter case and spacing.
    """CREATE TABLE scores (
        run_id TEXT NOT NULL,
        folded TEXT NOT NULL,
        name TEXT NOT NULL,
        value REAL NOT NULL,
        note TEXT,
        higher_is_better INTEGER NOT NULL,
        recorded_ns INTEGER NOT NULL,
        PRIMARY KEY (run_id, folded)
    )""",
    "CREATE INDEX scores_by_name ON scores (folded, recorded_ns)",
]

_QUEUE = [
    "ALTER TABLE approvals ADD COLUMN parameters TEXT",
    "ALTER TABLE approvals ADD COLUMN captured TEXT",
    "ALTER TABLE approvals ADD COLUMN variables TEXT",
    "ALTER TABLE decisions ADD COLUMN corrections TEXT",
    "CREATE INDEX approvals_by_request ON approvals (requested_ns)",
    # Expiries to announce, runs to continue and webhooks to send.
    """CREATE TABLE deliveries (
        id TEXT PRIMARY KEY,
        queue TEXT NOT NULL,
        run_id TEXT,
        approval_id TEXT,
        body TEXT,
        due_ns INTEGER,
        attempts INTEGER NOT NULL DEFAULT 0,
        lease TEXT,
        failure TEXT
    )""",
    "CREATE INDEX deliveries_due ON deliveries (queue, due_ns)",
    "CREATE INDEX deliveries_by_run ON deliveries (run_id)",
    # What expired before the upgrade is announced only if its run is continued.
    """INSERT INTO deliveries (id, queue, run_id, approval_id, due_ns)
        SELECT 'expiry:' || id, 'expiry', run_id, id, CASE WHEN expires_ns > ? THEN expires_ns END
        FROM approvals WHERE waived + cancelled = 0 AND used_ns IS NULL
        AND id NOT IN (SELECT approval_id FROM decisions)""",
    """INSERT INTO deliveries (id, queue, run_id, body, due_ns)
        SELECT 'continuation:' || runs.id, 'continuation', runs.id, attempt || '',
            MIN(due_ns)
        FROM deliveries JOIN runs ON runs.id = run_id
        WHERE due_ns IS NOT NULL GROUP BY runs.id, attempt""",
]

_SEARCH = [
    "ALTER TABLE runs ADD COLUMN end_stored_ns INTEGER",
    "UPDATE runs SET end_stored_ns = written_ns WHERE ended_ns IS NOT NULL",
    *(
        f"CREATE INDEX runs_by_{column} ON runs ({column}, started_ns) WHERE {column} IS NOT NULL"
        for column in ("user_id", "conversation_id", "case_name", "version")
    ),
    "CREATE INDEX runs_by_stored_end ON runs (end_stored_ns) WHERE end_stored_ns IS NOT NULL",
    "CREATE INDEX spans_of_models ON spans (started_ns, seq) WHERE kind = 'model'",
    "CREATE INDEX spans_by_name ON spans (name) WHERE kind IN ('model', 'tool')",
    *(
        f"CREATE INDEX runs_by_{column} ON runs (COALESCE({column}, -1))"
        for column in ("cost", "seconds", "risk")
    ),
    # So that a long run is paged without reading its spans.
    "DROP INDEX spans_by_run",
    "CREATE INDEX spans_by_run ON spans (run_id, started_ns, seq) WHERE run_id IS NOT NULL",
]

_FLEET = [
    "CREATE TABLE limits (name TEXT PRIMARY KEY, options TEXT NOT NULL)",
    # A switch that is lifted stays, as the record of who did what.
    """CREATE TABLE switches (
        id TEXT PRIMARY KEY,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        labels TEXT,
        reason TEXT,
        disabled_by TEXT,
        disabled_ns INTEGER NOT NULL,
        enabled_by TEXT,
        enabled_ns INTEGER
    )""",
    "CREATE INDEX switches_in_force ON switches (disabled_ns) WHERE enabled_ns IS NULL",
    # Limits' usage: see `meters.py`. Its times are in seconds.
    """CREATE TABLE meters (
        meter TEXT NOT NULL,
        seconds INTEGER NOT NULL,
        start INTEGER NOT NULL,
        cost INTEGER NOT NULL,
        tokens INTEGER NOT NULL,
        model_calls INTEGER NOT NULL,
        tool_calls INTEGER NOT NULL,
        estimated_calls INTEGER NOT NULL,
        largest_cost INTEGER NOT NULL,
        largest_tokens INTEGER NOT NULL,
        PRIMARY KEY (meter, seconds, start)
    )""",
    """CREATE TABLE meter_holds (
        meter TEXT NOT NULL,
        id TEXT NOT NULL,
        held_at INTEGER NOT NULL,
        cost INTEGER NOT NULL,
        tokens INTEGER NOT NULL,
        owner TEXT NOT NULL,
        PRIMARY KEY (meter, id)
    )""",
    """CREATE TABLE meter_keys (
        meter TEXT PRIMARY KEY,
        limit_name TEXT NOT NULL,
        label TEXT NOT NULL,
        value TEXT
    )""",
    """CREATE TABLE meter_notices (
        meter TEXT NOT NULL,
        start INTEGER NOT NULL,
        until INTEGER NOT NULL,
        notice TEXT NOT NULL,
        PRIMARY KEY (meter, start, until, notice)
    )""",
]

_DIFF = ["ALTER TABLE spans ADD COLUMN digests TEXT"]
# What a stop has left open in a conversation that a server keeps
_OPEN_TURNS = ["ALTER TABLE bookmarks ADD COLUMN state TEXT"]

_SERVICES = [
    """CREATE INDEX runs_of_other_services ON runs (parent_id)
        WHERE root_id = id AND parent_id IS NOT NULL""",
]

STATEMENTS = [
    *_SERVICES,
    *_DIFF,
    *_FLEET,
    *_SEARCH,
    *_SCORES,
    *_LABELS,
    *_OPEN_TURNS,
    *_QUEUE,
]

# What the upgrade grants on PostgreSQL to the roles of docs/production.md, beside SELECT.
WORKER_GRANTS = [
    "INSERT, UPDATE ON meters",
    "INSERT, DELETE ON meter_holds",
    "INSERT ON meter_keys, meter_notices",
    "UPDATE ON spans",
    "INSERT, UPDATE ON scores",
    "INSERT, UPDATE ON run_labels",
    "INSERT, UPDATE, DELETE ON deliveries",
]
OPERATOR_GRANTS = [
    "UPDATE (target, body) ON changes",
    "INSERT, UPDATE, DELETE ON limits, switches",
    "DELETE ON meters, meter_keys, meter_notices",
    "DELETE ON scores",
    "DELETE ON run_labels",
]
