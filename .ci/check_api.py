"""Fail if the public API has broken since the commit in .ci/api-baseline.

usage: check_api.py [REPOSITORY]
"""

import re
import sys
from pathlib import Path

import griffe

# Besides `wakeline.__all__`: the records that its functions return, and what plug-ins use.
PUBLIC_MODULES = (
    "plugins",
    "schema.changes",
    "schema.enums",
    "schema.events",
    "schema.oversight",
    "schema.runs",
    "schema.scores",
    "schema.stats",
    "testing.plugin",
)
# The dotted names in these go on the wire, and users' queries and dashboards hold on to them.
NAME_MODULES = ("schema.attributes", "schema.events", "schema.metrics")


def names(module: griffe.Module) -> set[str]:
    return set(re.findall(r'"([a-z_]+(?:\.[a-z_]+)+)"', module.source))


def breaks(repository: Path) -> list[str]:
    baseline = (repository / ".ci" / "api-baseline").read_text().strip()
    options = {"resolve_aliases": True, "resolve_external": False, "allow_inspection": False}
    old = griffe.load_git(
        "wakeline", ref=baseline, repo=repository, search_paths=["src"], **options
    )
    new = griffe.load("wakeline", search_paths=[repository / "src"], **options)
    for folder in old.modules.values():
        folder.public = False
    released = [name for name in PUBLIC_MODULES if name.partition(".")[0] in old.modules]
    pairs = [(old, new), *((old[name], new[name]) for name in released)]
    found = (each for pair in pairs for each in griffe.find_breaking_changes(*pair))
    lost = (name for module in NAME_MODULES for name in names(old[module]) - names(new[module]))
    return sorted({*(each.explain() for each in found), *(f"{name} is gone" for name in lost)})


if __name__ == "__main__":
    broken = breaks(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1])
    print("\n".join(broken) or "The public API is compatible with its baseline.")
    sys.exit(bool(broken))
