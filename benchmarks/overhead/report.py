"""Print the figures as Markdown tables. Each function returns whether its targets hold."""

from statistics import median, quantiles

from rows import FLAT


def against_peers(heading, lines, names):
    """`lines` are (title, {contender: samples}, target)."""
    table, verdicts = [[heading, *names, "ratio", "target", "holds"]], []
    for title, samples, target in lines:
        medians = {name: median(each) for name, each in samples.items()}
        ours = medians.pop("wakeline", None)
        ratio = ours / min(medians.values()) if ours and medians else None
        cells = [title, *(_spread(samples.get(name)) for name in names)]
        cells.append("" if ratio is None else f"{ratio:.2f}")
        if ratio is not None and target:
            verdicts.append(ratio <= target)
            cells += [f"{target:.2f}", _word(verdicts[-1])]
        table.append(cells)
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


def _spread(samples):
    if not samples:
        return ""
    low, middle, high = quantiles(samples, method="inclusive")
    return f"{middle:,.0f} ({low:,.0f} to {high:,.0f})"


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
