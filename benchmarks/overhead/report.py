"""Print the figures as Markdown tables. A table with targets returns whether they hold."""

from statistics import median, quantiles

from rows import FLAT, OTHER_SHARE


def against_peers(heading, lines, names):
    """`lines` are (title, {contender: samples}, target)."""
    table, verdicts = [[heading, *names, "ratio", "target", "holds"]], []
    for title, samples, target in lines:
        ratios = _ratios(samples)
        cells = [title, *(_spread(samples.get(name)) for name in names), _spread(ratios, digits=2)]
        if ratios and target:
            verdicts.append(median(ratios) <= target)
            cells += [f"{target:.2f}", _word(verdicts[-1])]
        table.append(cells)
    _print(table)
    return all(verdicts)


def other_requests(pairs_by_title):
    table = [["µs a POST that is not a model's", "its own", "added", "% added", "target", "holds"]]
    verdicts = []
    for title, pairs in pairs_by_title.items():
        added = [traced - plain for traced, plain in pairs]
        percents = [100 * (traced / plain - 1) for traced, plain in pairs]
        verdicts.append(median(percents) < 100 * OTHER_SHARE)
        figures = [_spread([plain for _, plain in pairs]), _spread(added, 1), _spread(percents, 1)]
        table.append([title, *figures, f"{100 * OTHER_SHARE:.0f}", _word(verdicts[-1])])
    _print(table)
    return all(verdicts)


def flatness(costs_by_title):
    lengths = [f"{length:,}" for length in next(iter(costs_by_title.values()))]
    table, verdicts = [["µs a tool call, in runs of", *lengths, "ratio", "target", "holds"]], []
    for title, costs in costs_by_title.items():
        shortest, *longer = costs.values()
        ratio = max(longer) / shortest
        verdicts.append(ratio <= FLAT)
        figures = [f"{cost:.0f}" for cost in costs.values()]
        table.append([title, *figures, f"{ratio:.2f}", f"{FLAT:.2f}", _word(verdicts[-1])])
    _print(table)
    return all(verdicts)


def shares(title, costs, apart):
    ours = sum(costs.values()) - costs.get(apart, 0)
    table = [[title, "µs a call", "share"]]
    for part, cost in costs.items():
        table.append([part, f"{cost:,.0f}", "" if part == apart else f"{cost / ours:.0%}"])
    _print(table)


def cheapest_peer(samples):
    """By the blocks that all have done, since noise moves the figures of later ones."""
    shared = min(map(len, samples.values()))
    peers = {name: median(each[:shared]) for name, each in samples.items() if name != "wakeline"}
    return min(peers, key=peers.get)


def is_close(samples, target):
    """Whether the target lies between the ratio's quartiles, so that noise could decide."""
    if not (target and (ratios := _ratios(samples))):
        return False
    low, _, high = quantiles(ratios, method="inclusive")
    return low <= target <= high


def _ratios(samples):
    """Each of wakeline's blocks against the block that the cheapest peer did next to it."""
    if "wakeline" not in samples or len(samples) < 2:
        return []
    pairs = zip(samples["wakeline"], samples[cheapest_peer(samples)], strict=True)
    # Noise can make a peer seem free, which must not count in wakeline's favour.
    return [ours / max(theirs, 1) for ours, theirs in pairs]


def _spread(samples, digits=0):
    if not samples:
        return ""
    low, middle, high = (f"{each:,.{digits}f}" for each in quantiles(samples, method="inclusive"))
    return f"{middle} ({low} to {high})"


def _word(holds):
    return "yes" if holds else "NO"


def _print(table):
    table = [row + [""] * (len(table[0]) - len(row)) for row in table]
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    table.insert(1, ["-" * first, *(":".rjust(width, "-") for width in widths)])
    print()
    for title, *cells in table:
        print(
            "|", " | ".join([title.ljust(first), *map(str.rjust, cells, widths)]), "|", flush=True
        )
