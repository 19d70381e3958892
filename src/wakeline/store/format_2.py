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

STATEMENTS = [
    *_LABELS,
]

# What the upgrade grants on PostgreSQL to the roles of docs/production.md, beside SELECT.
WORKER_GRANTS = [
    "UPDATE ON spans",
    "INSERT, UPDATE ON run_labels",
]
OPERATOR_GRANTS = [
    "DELETE ON run_labels",
]
