"""docs/reference.md names all that the code has, and nothing that it has not."""

import inspect
import re
from pathlib import Path

import pytest

import wakeline
from wakeline.schema import attributes, metrics

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")


def column(section, index):
    """The code spans in one column of a section's table, row by row."""
    text = PAGE.split(f"## {section}\n")[1].split("\n## ")[0]
    rows = [line.split("|")[1:] for line in text.splitlines() if line.startswith("| ")]
    return [re.findall(r"`([^`]+)`", row[index]) for row in rows]


def listed(section, index):
    return {name for row in column(section, index) for name in row}


def test_attributes():
    values = [value for name, value in vars(attributes).items() if name.isupper()]
    names = {value for value in values if isinstance(value, str) and "." in value.strip(".")}
    assert listed("Attributes", 1) == names


def test_metrics():
    assert listed("Metrics", 0) == {metric.name for metric in metrics.METRICS}


def test_settings():
    assert listed("Settings", 0) == set(inspect.signature(wakeline.instrument).parameters)
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/**/*.py"))
    assert set(re.findall(r"WAKELINE_[A-Z_]+", source)) <= listed("Settings", 1)


SETTINGS = zip(column("Settings", 0), column("Settings", 1), strict=True)


@pytest.mark.parametrize(
    "variable", [names[0] for argument, names in SETTINGS if argument and names]
)
def test_each_variable_is_read(variable, monkeypatch, request):
    monkeypatch.setenv(variable, "wrong://")
    if variable == "WAKELINE_SERVICE_NAME":  # no name is wrong
        capture = request.getfixturevalue("wakeline_capture")
        wakeline.tool("t")(lambda: None)()
        assert capture.spans[0].resource.attributes["service.name"] == "wrong://"
    else:
        with pytest.raises(wakeline.ConfigurationError):
            wakeline.instrument()


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8").lower(), re.M)
                slugs = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"
