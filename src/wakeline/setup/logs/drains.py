"""Where entries go. Each drain checks its destination when it is made, and takes a batch a call."""

import json
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path

from wakeline._runtime.backlog import Undelivered
from wakeline._runtime.interrupts import pass_on, suppress
from wakeline._runtime.paths import isdir, make_folder
from wakeline.otlp import log_export
from wakeline.schema import attributes
from wakeline.schema.errors import ConfigurationError
from wakeline.setup.logs.handler import Entry


def _json_lines(entries: list[Entry]) -> str:
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def _prepare(path: Path) -> None:
    make_folder(path.parent)
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)


def console_json(entries: list[Entry]) -> None:
    sys.stderr.write(_json_lines(entries))
    sys.stderr.flush()


class DailyFile:
    """`agent.jsonl` stands for `agent.2031-05-17.jsonl` and so on, by the entry's day in UTC.

    No file is ever renamed, so any number of processes can share the path.
    """

    def __init__(self, path: Path) -> None:
        self.path = path / "wakeline.jsonl" if isdir(path) else path
        try:
            self._append(datetime.now(UTC).date().isoformat(), "")
        except OSError as error:
            pass_on()
            raise ConfigurationError(
                f"the log cannot be written to {path}: {error}. Give it another path"
            ) from error

    def __call__(self, entries: list[Entry]) -> None:
        for day, of_day in groupby(entries, lambda entry: entry["time"][:10]):
            self._append(day, _json_lines(list(of_day)))

    def _append(self, day: str, lines: str) -> None:
        path = self.path.with_name(f"{self.path.stem}.{day}{self.path.suffix}")
        _prepare(path)
        with path.open("ab") as file:
            file.write(lines.encode())


class SqliteTable:
    """The table `logs`, in a file of its own, so that a busy log never holds up the store."""

    _SCHEMA = """
        CREATE TABLE IF NOT EXISTS logs (
            id INTEGER PRIMARY KEY, time TEXT NOT NULL, level TEXT NOT NULL, logger TEXT NOT NULL,
            message TEXT NOT NULL, module TEXT, function TEXT, run_id TEXT, agent TEXT,
            trace_id TEXT, span_id TEXT, error TEXT, data TEXT NOT NULL
        );
        CREATE INDEX IF NOT EXISTS logs_by_run ON logs (run_id);
        CREATE INDEX IF NOT EXISTS logs_by_time ON logs (time);
    """
    _INSERT = """
        INSERT INTO logs VALUES (NULL, :time, :level, :logger, :message, :module, :function,
                                 :run_id, :agent, :trace_id, :span_id, :error, :data)
    """

    def __init__(self, path: Path) -> None:
        self.path = path / "logs.db" if isdir(path) else path
        try:
            self([])
        except (OSError, Undelivered) as error:
            pass_on()
            raise ConfigurationError(
                f"the log cannot be written to {path}: {error}. Give it another path"
            ) from error

    def __call__(self, entries: list[Entry]) -> None:
        rows = [
            {
                **each,
                "data": json.dumps(each["data"]),
                "error": each["error"] and json.dumps(each["error"]),
            }
            for each in entries
        ]
        _prepare(self.path)
        # A connection a batch: none is carried across a fork, or outlives a deleted file.
        try:
            with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
                database.executescript(self._SCHEMA)
                database.executemany(self._INSERT, rows)
        except sqlite3.Error as error:
            raise Undelivered(f"got {error!s} from SQLite") from error


def otlp(entries: list[Entry]) -> None:
    log_export.send([_otel_record(entry) for entry in entries])


def _otel_record(entry: Entry) -> log_export.LogRecord:
    fields = {
        **{attributes.EVENT_PREFIX + name: value for name, value in entry["data"].items()},
        attributes.CODE_FUNCTION: f"{entry['module']}.{entry['function']}",
        attributes.RUN_ID: entry["run_id"],
        attributes.AGENT_NAME: entry["agent"],
        attributes.LOGGER: entry["logger"],
    }
    if entry["error"]:
        fields[attributes.EXCEPTION_TYPE] = entry["error"][0]["type"]
        fields[attributes.ERROR_CAUSES] = json.dumps(entry["error"])
    time_ns = round(datetime.fromisoformat(entry["time"]).timestamp() * 1e6) * 1000
    return log_export.LogRecord(
        None, fields, entry["trace_id"], entry["span_id"], time_ns, entry["level"], entry["message"]
    )
