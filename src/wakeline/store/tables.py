"""The schema. A released version is never edited: a change is a new list in `MIGRATIONS`.

Column types are TEXT, INTEGER (64 bits), REAL, BLOB and `INTEGER PRIMARY KEY AUTOINCREMENT`.
They are translated for PostgreSQL.
"""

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
    # Used on PostgreSQL alone, where a writer may be on another machine.
    """CREATE TABLE processes (
        owner TEXT PRIMARY KEY,
        seen REAL NOT NULL
    )""",
]

# Entry n takes a store from version n to version n + 1.
MIGRATIONS = [VERSION_1]

# Tables whose rows go when `cleanup` removes the run that their `run_id` names.
RUN_TABLES = [
    "spans",
]
