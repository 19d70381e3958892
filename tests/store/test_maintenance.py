"""`cleanup` on SQLite, and the `cleanup` and `export` commands."""

import json
import os

import pytest

import wakeline
from tests.store.upkeep import Upkeep, ids, look_up, support
from tests.support import internals
from tests.support.commands import cli
from tests.support.receiver import HttpReceiver


@pytest.fixture
def target(tmp_path):
    return tmp_path / "store" / "store.db"


class TestUpkeep(Upkeep):
    pass


@pytest.mark.parametrize("which", ["run_retention", "content_retention"])
def test_the_disk_gets_its_space_back_and_keeps_no_trace(which, target, monkeypatch):
    internals.set_limits(monkeypatch, cleanup_spans_per_step=50, cleanup_families_per_step=7)
    wakeline.instrument(store=target, capture_content=True)
    for number in range(60):
        support("SECRET " * (1 + number * 60))
    wakeline.flush()

    def on_disk():
        return b"".join(path.read_bytes() for path in target.parent.glob("*") if path.is_file())

    wakeline.cleanup()
    before = len(on_disk())
    assert wakeline.cleanup(**{which: 0}).freed_bytes > before / 2
    assert len(on_disk()) < before / 2
    assert b"SECRET" not in on_disk()


def test_the_backups_of_removed_runs_go(tmp_path):
    wakeline.instrument()
    (folder := tmp_path / "project").mkdir()
    (folder / "notes").write_text("the first version")
    with wakeline.agent("editor", watch=folder), wakeline.tool("edit"):
        (folder / "notes").write_text("the second version")
    assert wakeline.cleanup().backups == 0
    planned = wakeline.cleanup(run_retention=0, dry_run=True).backups
    assert wakeline.cleanup(run_retention=0).backups == planned > 0


@pytest.mark.parametrize(
    "trigger", [lambda: wakeline.inspect("last"), wakeline.agent("other")(lambda: None)]
)
def test_expired_cache_entries_go_on_inspect_and_when_a_run_starts(trigger, monkeypatch):
    wakeline.instrument()

    def fill_and_expire():
        support("order")
        internals.expire_history()

    fill_and_expire()
    assert wakeline.cleanup(evict_cache=False).cache_entries == 0
    assert wakeline.cleanup().cache_entries == 4
    fill_and_expire()
    trigger()
    assert wakeline.cleanup().cache_entries == 0


def test_cleanup_creates_no_store_and_names_a_bad_retention():
    assert "There is no store" in cli("cleanup", "--run-retention", "7d").output
    assert cli("export").exit_code == 0
    assert not os.listdir()  # noqa: PTH208
    result = cli("cleanup", "--run-retention", "30")
    assert (result.exit_code, "--run-retention needs a unit" in result.output) == (2, True)
    with pytest.raises(wakeline.ConfigurationError, match="content_retention"):
        wakeline.cleanup(content_retention=-1)
    with pytest.raises(wakeline.ConfigurationError, match="6mo for months or 6min for minutes"):
        wakeline.cleanup(run_retention="6M")
    assert cli("cleanup", "--content-retention", "6m").exit_code == 2


def test_the_cleanup_command():
    wakeline.instrument()
    support("order")
    assert "dry run" in cli("cleanup", "--run-retention", "0", "--dry-run").output
    assert len(ids()) == 2
    assert json.loads(cli("cleanup", "--run-retention", "0s", "--json").stdout)["runs"] == 2
    assert not ids()


@pytest.fixture
def meant():
    with HttpReceiver() as receiver:
        receiver.answer = 404
        yield receiver


def strand(url):
    wakeline.instrument(endpoint=url, metrics=False)
    look_up("order")
    wakeline.shutdown()


def test_export_sends_spans_where_they_were_meant_to_go(meant):
    strand(meant.url)
    refused = cli("export")
    assert (refused.exit_code, "HTTP 404" in refused.output) == (1, True)
    meant.answer = None
    assert cli("export", "--dry-run").exit_code == 0
    assert not meant.spans()
    result = {"endpoint": f"{meant.url}/v1/traces", "waiting": 1, "sent": 1, "problem": None}
    assert json.loads(cli("export", "--json").stdout) == [result]
    assert meant.names() == ["execute_tool look_up"]
    assert "No spans are waiting" in cli("export").output


def test_export_goes_elsewhere_only_when_a_person_says_so(meant, monkeypatch):
    strand(meant.url)
    meant.attempts.clear()
    with HttpReceiver() as other:
        monkeypatch.setenv("WAKELINE_ENDPOINT", other.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "key=for-the-other")
        assert cli("export").exit_code == 1
        none = cli("export", "--endpoint", other.url, "--meant-for", "elsewhere")
        assert (none.exit_code, meant.url in none.output) == (0, True)
        monkeypatch.delenv("WAKELINE_ENDPOINT")  # nothing says whose the headers are
        assert cli("export").exit_code == 1
        assert not other.attempts
        other.script += [400, 413]  # a wrong address must not cost the spans
        for _ in range(2):
            assert cli("export", "--endpoint", other.url).exit_code == 1
        assert cli("export", "--endpoint", other.url).exit_code == 0
    assert (len(other.spans()), meant.attempts) == (1, [])


def test_export_gives_up_on_a_collector_that_is_down(meant):
    strand(meant.url)
    meant.answer = 503
    result = cli("export", "--timeout", "0.3s", "--json")
    assert (result.exit_code, "503" in json.loads(result.stdout)[0]["problem"]) == (1, True)
    meant.answer = None
    assert cli("export").exit_code == 0
    assert len(meant.spans()) == 1
