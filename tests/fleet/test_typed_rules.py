"""What people really type gives the result of the clean form, or a message."""

import json
from pathlib import Path

import pytest

import wakeline
from tests.support.commands import cli

look = wakeline.tool("look")(lambda: None)
ONE_A_DAY = "--per", "day", "--tool-calls", "1"


@pytest.fixture
def served():
    wakeline.instrument()
    labels = {"tenant": "acme", "plan": "free"}
    with wakeline.context(user_id="ann", labels=labels), wakeline.agent("support"):
        look()


def limit(*options):
    return json.loads(cli("set-limit", "x", "--json", *options).stdout)


@pytest.mark.parametrize(
    "command",
    [
        "disable --tool refund --tool send_email",
        "enable --agent a --agent=b",
        "set-limit x --per day --cost 1 --each tenant --each user_id",
        "forget --yes --user ann --user-id bob",
        "approvals --agent a --agent b",
    ],
)
def test_a_second_value_for_an_option_is_refused(served, command):
    result = cli(*command.split())
    assert (result.exit_code, "takes one value" in result.stderr) == (2, True)
    assert wakeline.list_disabled() == wakeline.list_limits() == []


@pytest.mark.parametrize(
    ("typed", "where"),
    [
        ("plan=free,tenant=acme", {"plan": "free", "tenant": "acme"}),
        ("firm=Acme, Inc, trial=True", {"firm": "Acme, Inc", "trial": "true"}),
        ("dn=cn=ann,ou=sales", {"dn": "cn=ann,ou=sales"}),
    ],
)
def test_where_takes_several_pairs_in_one_text(typed, where):
    assert limit(*ONE_A_DAY, "--where", typed)["where"] == where


def test_amounts_are_taken_as_they_are_printed():
    found = limit("--per", "day", "--cost", "$0.02", "--tokens", "1,000,000")
    assert (found["cost"], found["tokens"]) == (0.02, 10**6)
    found = limit("--per", "day", "--cost", "$1,000.00", "--tokens", "1,000")
    assert (found["cost"], found["tokens"]) == (1000, 1000)
    found = limit("--per", "day", "--cost", "0,500", "--tokens", "1.000")
    assert (found["cost"], found["tokens"]) == (0.5, 1000)


@pytest.mark.parametrize(
    ("amount", "told"),
    [
        ("--cost=1,000", "a fraction or thousands: write 1000 or 1,0000"),
        ("--cost=ten", "a number"),
        ("--cost=nan", "a number"),
        ("--tokens=1,0000", "a number"),
    ],
)
def test_an_amount_that_may_be_misread_is_refused(amount, told):
    result = cli("set-limit", "x", "--per", "day", amount)
    assert (result.exit_code, told in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("options", "meant"),
    [
        ({"where": {"plan": "Free"}}, "free"),
        ({"where": {"Plan": "free"}}, "plan"),
        ({"where": {"user": "ann"}}, "user_id"),
        ({"where": {"agent": "suport"}}, "support"),
        ({"each": "user"}, "user_id"),
        ({"each": "Tenant"}, "tenant"),
    ],
)
def test_a_limit_that_matches_no_stored_run_gets_a_hint(served, caplog, options, meant):
    wakeline.set_limit("x", per="day", cost=1, each="tenant", where={"user_id": "ann"})
    assert "spelling" not in caplog.text
    wakeline.set_limit("x", per="day", cost=1, **options)
    assert f"Did you mean {meant!r}?" in caplog.text


def test_a_new_store_is_no_reason_for_a_warning(caplog):
    wakeline.instrument()
    wakeline.set_limit("x", per="day", cost=1, each="tenant", where={"plan": "free"})
    assert "spelling" not in caplog.text
    wakeline.set_limit("x", per="day", cost=1, each="user")
    assert "Did you mean 'user_id'?" in caplog.text


def test_switches_commands_and_policies_get_the_same_hint(served, caplog):
    assert "mean 'tenant'" in cli("set-limit", "x", *ONE_A_DAY, "--each", "Tenant").stderr
    Path("p.toml").write_text("[tools.lok]\n[tools.Look]\n[agents.suport]")
    hints = cli("policy", "check", "p.toml", "--since", "7d").stderr
    assert ("mean 'look'" in hints, "mean 'support'" in hints, hints.count("spelling")) == (
        True,
        True,
        2,
    )
    assert "spelling" not in caplog.text
    wakeline.disable(tool="look", where={"tenant": "ACME"})
    assert "Did you mean 'acme'?" in caplog.text


def test_a_wildcard_is_refused():
    Path("p.toml").write_text('[tools."*"]\napproval = true')
    for wrong in (
        lambda: wakeline.instrument(policy="p.toml"),
        lambda: wakeline.disable(tool="*"),
        lambda: wakeline.set_limit("x", per="day", cost=1, where={"tenant": "*"}),
    ):
        with pytest.raises(wakeline.ConfigurationError, match="no wildcards"):
            wrong()


def test_a_limit_has_one_name_in_any_letter_case():
    Path("p.toml").write_text('[limits.DAILY]\nper = "month"\ntool_calls = 9\neach = "agent"')
    wakeline.set_limit("daily", per="month", tool_calls=5, each="agent")
    wakeline.instrument()
    look()
    wakeline.instrument(policy="p.toml")
    assert cli("set-limit", "Daily", "--per=month", "--tool-calls=7", "--each=agent").exit_code == 0
    found = [(x.name, x.tool_calls, x.usage[0].tool_calls) for x in wakeline.list_limits()]
    assert found == [("daily", 7, 1), ("DAILY", 9, 1)]
    wakeline.remove_limit("DAILY")
    assert [each.source for each in wakeline.list_limits()] == ["policy"]


def test_tables_say_whose_and_in_which_zone(served):
    with wakeline.context(user_id="ann", labels={"tenant": "acme"}):
        for _ in range(3):
            look()
        with pytest.raises(wakeline.ApprovalRequired), wakeline.agent("support"):
            wakeline.tool("pay", approval=True)(lambda: None)()
    assert "user_id=ann, tenant=acme" in cli("approvals").stdout
    assert "00:00 IST" in cli("set-limit", "x", *ONE_A_DAY, "--timezone", "Asia/Kolkata").stdout
    Path("p.toml").write_text('[limits.a]\nper = "day"\ntool_calls = 0\neach = "tenant"')
    table = " ".join(cli("policy", "check", "p.toml", "--since", "1h").stdout.split())
    assert "(no run) - stop limits.a.tool_calls tenant=acme 3" in table
