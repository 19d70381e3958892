"""Checks the hash chain."""

import re
from typing import NamedTuple

from wakeline.schema.errors import ConfigurationError
from wakeline.store import Tx, change_tables
from wakeline.store.change_tables import Head, Link


class Verdict(NamedTuple):
    head: Head  # as far as the chain holds
    problem: str | None = None
    number: int | None = None  # the first entry that is wrong, where one can be named


def verify(tx: Tx, anchor: str | None = None) -> Verdict:
    """`anchor` is a head that was kept elsewhere, such as on an exported span."""
    anchored = _parse(anchor) if anchor is not None else None
    recorded, end, last = change_tables.head(tx), Head(), None
    for link in change_tables.links(tx):
        if link.position > end.position + 1:
            return _removed(tx, end, recorded)
        if link.hash != link.digest() or link.position != end.position + 1:
            return _altered(end, link)
        if link.previous != end.hash:
            return _altered(end, last or link)  # that one was given a new hash to match
        if not link.is_note and link.number != end.number + 1:
            return _removed(tx, end, recorded)
        if link.position > recorded.position:
            problem = f"entry {link.number} lies past the recorded end of the chain"
            return Verdict(end, problem, link.number)
        if anchored and anchored[0] == link.position and anchored[1] != link.hash:
            problem = f"entry {link.number}, or one before it, was rewritten since the given head"
            return Verdict(end, problem, link.number)
        end, last = Head(link.position, max(end.number, link.number), link.hash), link
    if recorded.position > end.position:
        return _removed(tx, end, recorded)
    if last and recorded != end:
        return _altered(end, last)
    if anchored and anchored[0] > end.position:
        problem = (
            f"the chain stops short of the given head: all after entry {end.number} was removed"
        )
        return Verdict(end, problem, end.number + 1)
    return Verdict(end)


def _altered(end: Head, link: Link) -> Verdict:
    # An entry's own number may be what was altered.
    number = link.number if link.is_note or link.position == end.position else end.number + 1
    return Verdict(end, f"entry {number} was altered", number)


def _removed(tx: Tx, end: Head, recorded: Head) -> Verdict:
    number = end.number + 1
    if number <= recorded.number and not change_tables.has_entry(tx, number):
        return Verdict(end, f"entry {number} was removed", number)
    return Verdict(end, f"a note that followed entry {end.number} was removed", end.number)


def _parse(anchor: str) -> tuple[int, str]:
    match = re.fullmatch(r"([1-9]\d{0,18}):([0-9a-f]{64})", anchor.strip().strip("\"'").lower())
    if match is None:
        raise ConfigurationError(
            f"{anchor!r} is not a head: give the whole value of a span's wakeline.ledger.head"
        )
    return int(match[1]), match[2]
