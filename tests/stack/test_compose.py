"""docker-compose.yml, as Compose itself resolves it. No engine is needed for that."""

import json
import os
import re
import subprocess
from pathlib import Path, PurePosixPath

import pytest

from tests.stack.rig.process import CONFIG, ROOT, installed


def resolve(**variables):
    command = [installed("bin/docker-compose"), "--profile", "demo", "config", "--format", "json"]
    output = subprocess.check_output(command, cwd=ROOT, env={**os.environ, **variables})
    return json.loads(output)["services"]


@pytest.fixture(scope="module")
def services():
    return resolve()


def mounts(service):
    return [volume for volume in service["volumes"] if volume["type"] == "bind"]


def on_host(service, path):
    """The file that a container finds at `path`."""
    path = PurePosixPath(path)
    (mount,) = [mount for mount in mounts(service) if path.is_relative_to(mount["target"])]
    return Path(mount["source"], path.relative_to(mount["target"]))


def test_images_are_pinned_and_ports_are_local(services):
    for name, service in services.items():
        assert re.search(r":v?\d+\.\d+", service["image"]), name
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}, name


def test_back_ends_have_volumes_and_health_checks(services):
    for name in ("jaeger", "tempo", "prometheus", "grafana"):
        assert services[name]["healthcheck"]["test"], name
        assert name in [volume["source"] for volume in services[name]["volumes"]]


def test_every_file_that_a_container_is_told_to_read_is_mounted(services):
    for service in services.values():
        for mount in mounts(service):
            assert Path(mount["source"]).exists(), mount
        settings = json.dumps([service["command"], service.get("environment")])
        for path in re.findall(r"/(?:etc/)?wakeline/[\w./]+", settings):
            assert on_host(service, path).is_file(), path


def test_one_variable_chooses_the_production_pipeline():
    collector = resolve(COLLECTOR_CONFIG="production")["collector"]
    files = [on_host(collector, flag.removeprefix("--config=")) for flag in collector["command"]]
    assert files == [CONFIG / "collector.yaml", CONFIG / "production.yaml"]


def test_addresses_in_the_settings_name_services(services):
    settings = "".join(path.read_text() for path in CONFIG.rglob("*.yaml"))
    hosts = set(re.findall(r"\b([a-z]+):\d{4,5}\b", settings))
    assert hosts == {"collector", "jaeger", "tempo", "prometheus"} < set(services)


def test_the_rig_builds_the_releases_that_are_pinned(services):
    rig = ROOT / "tests/stack/rig"
    collector = services["collector"]["image"].rpartition(":")[2]
    assert set(re.findall(r" v([\d.]+)", (rig / "collector-modules.yaml").read_text())) == {
        collector
    }
    major, minor, patch = services["prometheus"]["image"].rpartition(":v")[2].split(".")
    assert f"@v0.{major}{minor:0>2}.{patch}" in (rig / "install.sh").read_text()
    grafana = services["grafana"]["image"].rpartition(":")[2]
    assert (
        json.loads((rig / "package.json").read_text())["dependencies"]["@grafana/schema"] == grafana
    )
