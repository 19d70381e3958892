"""A large SQLite store, made quickly: one day of real runs, copied to the days before it."""

import sqlite3
from contextlib import closing, suppress

import wakeline

RUNS_A_DAY, CALLS_A_RUN = 1000, 10
DAY_NS = 86_400 * 10**9


def record_a_day(path):
    wakeline.instrument(store=path, prices={"m": {"input": 1.0, "output": 2.0}})
    for number in range(RUNS_A_DAY):
        labels = wakeline.context(user_id=number % 10, labels={"tenant": number % 7})
        with suppress(KeyError), labels, wakeline.agent(f"agent {number % 5}"):
            for _ in range(CALLS_A_RUN):
                with wakeline.model("m") as call:
                    call.usage(1000 + number, 100)
            with wakeline.tool(f"tool {number % 3}"):
                if number % 11 == 0:
                    raise KeyError
    wakeline.flush(600)
    wakeline.shutdown()


def add_days(path, days):
    """Copy that day to each of these numbers of days ago."""
    with closing(sqlite3.connect(path)) as store, store:
        for table in "runs", "run_labels", "spans":
            names = [name for _, name, *_ in store.execute(f"PRAGMA table_info({table})")]
            key = "id" if table == "runs" else "run_id"
            today = f"SELECT * FROM {table} WHERE {key} NOT LIKE '%-%'"
            store.execute(f"CREATE TEMP TABLE today_{table} AS {today}")
            for day in days:
                values = ", ".join(_moved(name, day) for name in names)
                store.execute(f"INSERT INTO {table} SELECT {values} FROM today_{table}")


def _moved(column, day):
    if column in ("id", "root_id", "run_id", "trace_id"):
        return f"'{day:03}-' || {column}"
    if column.endswith("_ns"):
        return f"{column} - {day * DAY_NS}"
    return "NULL" if column == "seq" else column
