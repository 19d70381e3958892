"""Compare what a tool has captured or bound with what it had when a request was made.

A tool that is built for each web request has other values in each attempt at its run. So a request
keeps two digests of a variable: of its value, and of the part that a later attempt must share.
"""

import json
from collections.abc import Collection, Iterable
from itertools import combinations
from typing import NamedTuple

from wakeline.store.approvals import ApprovalRow

ANY = "*"  # in place of a digest


class Variables(NamedTuple):
    attempt: int
    exact: dict[str, list[str]]  # by name, with a digest for each way to name the main script
    lasting: dict[str, list[str]]

    def of(self, request: ApprovalRow) -> "Variables":
        """A request of store format 1 is tied to its arguments alone, so it has these."""
        return Variables(*json.loads(request.variables)) if request.variables else self

    def allowing_any(self, names: Iterable[str]) -> "Variables":
        return self._replace(lasting=self.lasting | {name: [ANY] for name in names})

    def equal(self, earlier: "Variables") -> bool:
        return not _differing(earlier.exact, self.exact)

    def continue_from(self, earlier: "Variables") -> bool:
        return earlier.attempt < self.attempt and not self.changed(earlier)

    def changed(self, earlier: "Variables") -> set[str]:
        return _differing(earlier.lasting, self.lasting)

    def never_alike(self, earlier: Collection["Variables"]) -> set[str]:
        """The variables that have had new values in each of three attempts or more."""
        every = [*earlier, self]
        if len({each.attempt for each in every}) < 3:
            return set()
        pairs = [(one, two) for one, two in combinations(every, 2) if one.attempt != two.attempt]
        return set(self.exact).intersection(*(_differing(a.exact, b.exact) for a, b in pairs))


def _differing(earlier: dict[str, list[str]], later: dict[str, list[str]]) -> set[str]:
    return {
        name
        for name in earlier.keys() | later.keys()
        if {ANY, *later.get(name, ())}.isdisjoint(earlier.get(name, ()))
    }
