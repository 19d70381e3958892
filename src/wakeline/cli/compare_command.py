"""`compare`, in a terminal or as Markdown for a pull request."""

import re
from collections.abc import Callable, Iterator
from typing import Annotated

import typer

from wakeline.cli.numbers import parse_number
from wakeline.cli.output import (
    BAD_USAGE,
    NEGATIVE_ANSWER,
    Column,
    fail,
    note,
    print_json,
    print_table,
    say,
    say_lines,
    status,
    styled,
)
from wakeline.cli.shared_options import Json, Since
from wakeline.reports import comparison, stats_text
from wakeline.schema.formats import printable, short_id
from wakeline.schema.score_names import FIGURE_ALIASES, folded
from wakeline.schema.stats import CaseChange, Comparison, Figure, Verdict

_COLUMNS = (
    Column("Figure"),
    *(Column(header, right=True) for header in ("Baseline", "Candidate", "Change")),
    Column("Interval", right=True, spare=1),
    Column("Margin", right=True, spare=2),
    Column("Verdict", spare=3),
)
MAX_LISTED = 50
_MARGIN = re.compile(r"[\s,]*([^\s=:,][^=:,]*?)\s*[=:]\s*(\d*[.,]?\d+)\s*(%?)\s*(?:,|$)")


def compare(
    agent: Annotated[str, typer.Argument(help="An agent or a workflow.")],
    baseline: Annotated[str, typer.Argument(help="The version to measure against.")],
    candidate: Annotated[str, typer.Argument(help="The new version.")],
    margin: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIGURE=SHARE",
            help="Decide on this figure or score too, such as cost=20%. May be repeated.",
        ),
    ] = None,
    since: Since = None,
    min_success: Annotated[
        str | None,
        typer.Option(metavar="RATE", help="Worse if the candidate's success is lower: 0.9 or 90%."),
    ] = None,
    require_all: Annotated[
        bool,
        typer.Option(
            "--require-all",
            help="Worse if a baseline's case, or a figure with a margin in one, is missing.",
        ),
    ] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    as_json: Json = False,
) -> None:
    """Compare two versions, case by case. Exits 1 if the candidate is worse.

    Runs get their version and case from wakeline.context(). Success decides, and so does each
    figure that you give a margin: cost, tokens, calls, seconds or a score's name. A margin is a
    share of the baseline; for success and scores it is a plain difference. Exits 2 if the versions
    cannot be compared.

    Examples:
      wakeline compare solver main my-branch
      wakeline compare solver main my-branch --margin cost=20% --require-all
    """
    if markdown and as_json:
        fail("choose one of --markdown and --json", BAD_USAGE)
    found = comparison.compare(
        agent,
        baseline,
        candidate,
        margins=_margins(margin or []),
        since=since,
        min_success=_rate(min_success),
        require_all=require_all,
    )
    if as_json:
        print_json(found)
    elif markdown:
        say_lines(_markdown(found))
    else:
        verdict = status(found.verdict), styled(_missing(found), "bold yellow")
        say(f"{agent}: {candidate} against {baseline}: ", *verdict)
        say_lines("\n".join(found.reasons) + "\n")
        print_table(
            _COLUMNS, [(*cells, status(verdict)) for *cells, verdict in stats_text.rows(found)]
        )
        for title, lines in _case_lists(found, printable):
            say()
            say(title, style="bold")
            say_lines("\n".join(f"  {line}" for line in lines))
        say_lines("\n" + stats_text.basis(found), style="dim")
    if found.verdict is Verdict.WORSE:
        raise typer.Exit(NEGATIVE_ANSWER)


def _margins(typed: list[str]) -> dict[str, float]:
    for text in typed:
        if not text or _MARGIN.sub("", text):
            fail(f"write a margin like cost=0.2 or cost=20%, not {text!r}", BAD_USAGE)
    found = (each for text in typed for each in _MARGIN.findall(text))
    return {name: _margin(name, number, percent) for name, number, percent in found}


def _margin(name: str, number: str, percent: str) -> float:
    value = parse_number(f"the margin for {name}", number)
    assert value is not None  # `_MARGIN` has matched it
    if percent:
        return value / 100
    figure = FIGURE_ALIASES.get(folded(name), folded(name))
    if value >= 1 and figure in list(Figure):
        reading = f"{name}={number} is a margin of {value:.0%}. For {number}%, add the % sign."
        if figure == Figure.SUCCESS and value > 1:
            fail(reading, BAD_USAGE)
        note(reading)
    return value


def _rate(typed: str | None) -> float | None:
    if typed is None:
        return None
    # No rate is in the thousands.
    rate = parse_number("--min-success", typed.strip().rstrip("% "), decimal_marks=".,")
    if rate is None:
        fail(f"write --min-success like 0.9 or 90%, not {typed!r}", BAD_USAGE)
    return rate / (100 if "%" in typed else 1)


def _missing(found: Comparison) -> str:
    total = found.cases + len(found.missing)
    return f", with {len(found.missing):,} of {total:,} cases missing" if found.missing else ""


def _case_lists(found: Comparison, name: Callable[[str], str]) -> Iterator[tuple[str, list[str]]]:
    def changed(each: CaseChange) -> str:
        old, new = (stats_text.value(each.figure, mean) for mean in (each.baseline, each.candidate))
        runs = (name(short_id(ids[0])) for ids in (each.baseline_run_ids, each.candidate_run_ids))
        figure = each.figure if isinstance(each.figure, Figure) else name(each.figure)
        return f"{name(each.case)}: {figure} {old} to {new}; runs {' '.join(runs)}"

    lists = {
        "Missing": [f"{name(case)}: {why}" for case, why in found.why_missing.items()],
        "Regressed": list(map(changed, found.regressions)),
        "Improved": list(map(changed, found.improvements)),
    }
    for title, lines in lists.items():
        if (more := len(lines) - MAX_LISTED) > 0:
            lines[MAX_LISTED:] = [f"and {more:,} more, which --json lists"]
        if lines:
            yield title, lines


def _markdown(found: Comparison) -> str:
    agent, baseline, candidate = map(_code, (found.agent, found.baseline, found.candidate))
    table = [
        [column.header for column in _COLUMNS],
        ["--:" if column.right else "---" for column in _COLUMNS],
        *stats_text.rows(found),
    ]
    parts = [
        f"### {agent}: {candidate} against {baseline}: **{found.verdict}**{_missing(found)}",
        "\n".join(f"- {_escaped(reason)}" for reason in found.reasons),
        "\n".join(f"| {' | '.join(map(_escaped, cells))} |" for cells in table),
    ]
    for title, lines in _case_lists(found, _code):
        # Outside code, two dollar signs would set what is between them as mathematics.
        listed = (re.sub(r"(`+).*?\1|\$", lambda at: at[0] if at[1] else r"\$", x) for x in lines)
        parts += [f"**{title}**", "\n".join(f"- {line}" for line in listed)]
    return "\n\n".join([*parts, stats_text.basis(found)])


def _escaped(text: str) -> str:
    """For a sentence or a cell that may hold a score's name."""
    return re.sub(r"[\\`*\[\]<>|$~&!]", r"\\\g<0>", printable(text)).replace("@", "@\u200b")


def _code(name: str) -> str:
    """A code span, in which no markup, link or mention takes effect."""
    fence = "`" * (1 + max(map(len, re.findall("`+", name)), default=0))
    gap = " " if "`" in name else ""
    return f"{fence}{gap}{printable(name)}{gap}{fence}"
