"""Keep count of the calls that gates have seen, and speak up about those that they have not."""

from collections import Counter
from collections.abc import Iterable, Sequence
from weakref import WeakKeyDictionary

from wakeline._runtime.faults import warn_once
from wakeline._runtime.state import runtime
from wakeline.calls import policies
from wakeline.pipeline import publish
from wakeline.pipeline.records import LiveRun
from wakeline.schema import attributes as attr


class Tally:
    """Of one outermost run, or of all that happens outside any."""

    def __init__(self) -> None:
        self.unanswered: Counter[str] = Counter()  # calls whose results no request has had yet
        self.results: set[object] = set()  # those that a request has had
        self.asked: dict[str | None, str] = {}  # tools' names, by the ids of the model's calls
        self.requests = 0
        self.offered: set[str] = set()


class Sightings:
    def __init__(self) -> None:
        self.called: set[str] = set()  # the declared names that a call has had
        self.offered: set[str] = set()  # and those that a model was offered
        # For each of the others, the tools that may yet turn out to be it under a prefix
        self.lookalikes: dict[str, set[str]] = {}
        self.seen_tools: set[str] = set()  # the lookalikes that have been called
        self.outside = Tally()
        self._of_runs: WeakKeyDictionary[LiveRun, Tally] = WeakKeyDictionary()

    def tally(self, run: LiveRun | None) -> Tally:
        if run is None:
            return self.outside
        return self._of_runs.get(run.root) or self._of_runs.setdefault(run.root, Tally())


def saw(
    run: LiveRun | None, names: Sequence[str], aliases: Iterable[str] = (), *, is_new: bool = True
) -> None:
    """A call has reached the gates. A declaration by name finds its `names`, not its `aliases`."""
    sightings = runtime.get(Sightings)
    for tools in sightings.lookalikes.copy().values():
        sightings.seen_tools |= tools & {names[0], names[0].casefold()}
    for name in {*names, *policies.must_ask.intersection(aliases)}:
        filed = {name.casefold()} if name.casefold() in policies.from_file else ()
        if filed or name in policies.by_name or name in policies.must_ask:
            if name in names or not (filed or name in policies.by_name):
                sightings.called.update([name], filed)
            sightings.tally(run).unanswered[name] += is_new


def report(run: LiveRun | None, tool: str, what_happened: str) -> None:
    """Warn, and escalate and mark the run, once for each tool."""
    problem = f"The tool {tool!r} {what_happened}"
    warn_once(("ungated", tool), "%s. Decorate its function with wakeline.tool.", problem)
    if run is None:
        return
    with run.lock:
        if tool in run.call.attributes.get(attr.RUN_MISSED_GATES, ()):
            return
        for each in run.lineage:
            earlier = each.call.attributes.get(attr.RUN_MISSED_GATES, ())
            each.call.attributes[attr.RUN_MISSED_GATES] = tuple(sorted({*earlier, tool}))
    publish.escalation(run, "gate", problem)
