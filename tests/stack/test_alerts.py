import subprocess

import yaml

from tests.stack.dashboards import values
from tests.stack.rig.process import CONFIG, installed


def promtool(*arguments):
    command = [installed("bin/promtool"), *arguments]
    result = subprocess.run(command, cwd=CONFIG, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_prometheus_accepts_its_settings_and_rules():
    promtool("check", "config", "--lint-fatal", "prometheus.yaml")


def test_every_rule_is_seen_to_fire_and_to_stay_quiet():
    promtool("test", "rules", "alerts.test.yaml")

    rules = set(values(yaml.safe_load((CONFIG / "alerts.yaml").read_text()), "alert"))
    tests = yaml.safe_load((CONFIG / "alerts.test.yaml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == rules
    assert {case["alertname"] for case in cases if "exp_alerts" not in case} == rules
