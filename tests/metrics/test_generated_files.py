import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_dashboards_and_alerts_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "grafana-dashboards/generator", tmp_path], check=True)

    def read(root):
        paths = [*root.glob("grafana-dashboards/*.json"), root / "collector-config/alerts.yaml"]
        return {path.name: path.read_text() for path in paths}

    committed, fresh = read(ROOT), read(tmp_path)
    stale = [name for name in committed | fresh if committed.get(name) != fresh.get(name)]
    assert not stale, "run `make dashboards`"
