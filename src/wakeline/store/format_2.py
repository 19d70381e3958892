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

STATEMENTS = [
    *_SCORES,
    *_LABELS,
]

# What the upgrade grants on PostgreSQL to the roles of docs/production.md, beside SELECT.
WORKER_GRANTS = [
    "UPDATE ON spans",
    "INSERT, UPDATE ON scores",
    "INSERT, UPDATE ON run_labels",
]
OPERATOR_GRANTS = [
    "DELETE ON scores",
    "DELETE ON run_labels",
]
