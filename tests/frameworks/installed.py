"""Which frameworks this environment is for. Some have pins that keep them apart from the rest."""

from importlib.util import find_spec

APART = (("crewai",), ("agno", "llama_index", "smolagents"))
HERE = next((names for names in APART if find_spec(names[0])), None)


def belongs_here(name):
    """Of a driver, an example or a test file, whose name has that of its framework."""
    return next((names for names in APART if any(each in name for each in names)), None) == HERE
