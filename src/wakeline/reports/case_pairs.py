"""Pair two versions' runs by case, and say why a case cannot be paired."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from wakeline.schema.enums import RunStatus
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.formats import plural
from wakeline.store.stats_queries import RunFigures

NO_CASE = "(no case)"
IS_NEW = "only the candidate ran it"
MAX_NAMED_VERSIONS = 10

Runs = Sequence[RunFigures]


class Pairing(NamedTuple):
    pairs: dict[str, tuple[Runs, Runs]]  # the runs that passed or failed
    missing: dict[str, str]  # with the reason
    candidate: list[Runs]  # in each case where it is known how the candidate did


def pair(runs: Runs, agent: str, baseline: str, candidate: str, when: str) -> Pairing:
    """`when` names the period that `runs` cover, for errors."""
    before, after = (_by_case(runs, agent, version, when) for version in (baseline, candidate))
    found = Pairing({}, {}, [])
    for case in sorted(before.keys() | after.keys()):
        old, new = before.get(case, []), after.get(case, [])
        is_scored = any(run.has_outcome for run in (*old, *new))
        known = _known(old, is_scored), _known(new, is_scored)
        if known[1]:
            found.candidate.append(known[1])
        if all(known):
            found.pairs[case] = known
        elif not known[1]:
            found.missing[case] = _why_unknown("candidate", new)
        else:
            found.missing[case] = _why_unknown("baseline", old) if old else IS_NEW
    if not found.pairs:
        raise ConfigurationError(
            f"versions {baseline!r} and {candidate!r} share no case that can be compared{when}: "
            + causes(found.missing)
            + ". Run both on the same cases, in context(case=..., version=...)"
        )
    return found


def causes(missing: dict[str, str]) -> str:
    counts = Counter(missing.values()).most_common()
    return "; ".join(f"{why} ({plural(count, 'case')})" for why, count in counts)


def _by_case(runs: Runs, agent: str, version: str, when: str) -> dict[str, list[RunFigures]]:
    """Those with no case count as one case."""
    own = [run for run in runs if run.version == version]
    if not any(run.passed is not None for run in own):
        raise ConfigurationError(
            f"{agent!r} has no finished runs of version {version!r}{when}; {_hint(runs, own, when)}"
        )
    cases = defaultdict(list)
    for run in own:
        cases[NO_CASE if run.case is None else run.case].append(run)
    return cases


def _hint(runs: Runs, own: Runs, when: str) -> str:
    if own:
        counts = Counter(run.status for run in own)
        return ", ".join(f"{n:,} {'is' if n == 1 else 'are'} {each}" for each, n in counts.items())
    known = sorted({run.version for run in runs if run.version and run.passed is not None})
    if not runs:
        return (
            "no run of it began then: check its name and since" if when else "it has no runs at all"
        )
    if not known:
        return "label runs with wakeline.context(version=...)"
    more = len(known) - MAX_NAMED_VERSIONS
    return f"it has {', '.join(map(repr, known[:MAX_NAMED_VERSIONS]))}" + f" and {more} more" * (
        more > 0
    )


def _known(runs: Runs, is_scored: bool) -> Runs:
    """Where anyone has judged the case, merely completing it is no pass."""
    unjudged = {run.id for run in runs if is_scored and run.passed and not run.has_outcome}
    if unjudged and not any(run.has_outcome for run in runs):
        return []  # its failures alone would misstate it
    return [run for run in runs if run.passed is not None and run.id not in unjudged]


def _why_unknown(side: str, runs: Runs) -> str:
    if not runs:
        return f"the {side} did not run it"
    if any(run.status == RunStatus.COMPLETED for run in runs):
        return f"the {side}'s runs have no outcome"
    return f"the {side}'s runs are {' or '.join(sorted({run.status for run in runs}))}"
