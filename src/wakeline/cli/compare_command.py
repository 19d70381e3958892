"""`compare`, in a terminal or as Markdown for a pull request."""

import re
from typing import Annotated

import typer

from wakeline.cli.output import (
    BAD_USAGE,
    NEGATIVE_ANSWER,
    Column,
    fail,
    print_json,
    print_table,
    say,
    say_lines,
    status,
)
from wakeline.cli.shared_options import Json
from wakeline.reports import comparison, stats_text
from wakeline.schema.formats import plural, printable
from wakeline.schema.stats import Comparison, Verdict

_COLUMNS = (
    Column("Figure"),
    *(Column(header, right=True) for header in ("Baseline", "Candidate", "Change")),
    Column("Interval", right=True, spare=1),
    Column("Margin", right=True, spare=2),
    Column("Verdict", spare=3),
)
_MARGIN = re.compile(r"[\s,]*(\w+)\s*[=:]\s*(\d*\.?\d+)\s*(%?)\s*(?:,|$)")


def compare(
    agent: Annotated[str, typer.Argument(help="An agent or a workflow.")],
    baseline: Annotated[str, typer.Argument(help="The version to measure against.")],
    candidate: Annotated[str, typer.Argument(help="The new version.")],
    margin: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIGURE=SHARE",
            help="Decide on this figure too, such as cost=0.2 or seconds=50%. May be repeated.",
        ),
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    as_json: Json = False,
) -> None:
    """Compare two versions, case by case. Exits 1 if the candidate is worse."""
    if markdown and as_json:
        fail("choose one of --markdown and --json", BAD_USAGE)
    found = comparison.compare(agent, baseline, candidate, margins=_margins(margin or []))
    if as_json:
        print_json(found)
    elif markdown:
        say_lines(_markdown(found))
    else:
        say(f"{agent}: {candidate} against {baseline}: ", status(found.verdict))
        say_lines("\n".join(found.reasons) + "\n")
        print_table(_COLUMNS, [(*cells, status(verdict)) for *cells, verdict in _rows(found)])
        say_lines("\n" + _basis(found), style="dim")
    if found.verdict is Verdict.WORSE:
        raise typer.Exit(NEGATIVE_ANSWER)


def _margins(typed: list[str]) -> dict[str, float]:
    for text in typed:
        if not text or _MARGIN.sub("", text):
            fail(f"write a margin like cost=0.2 or cost=20%, not {text!r}", BAD_USAGE)
    return {
        name: float(number) / (100 if percent else 1)
        for name, number, percent in _MARGIN.findall(",".join(typed))
    }


def _rows(found: Comparison) -> list[tuple[str, ...]]:
    return [
        (
            figure,
            *(stats_text.value(figure, mean) for mean in (each.baseline, each.candidate)),
            *(stats_text.change(each), stats_text.interval(each), stats_text.margin(each)),
            "-" if each.margin is None else each.verdict,
        )
        for figure, each in found.figures.items()
    ]


def _basis(found: Comparison) -> str:
    text = (
        f"Means for a run over {plural(found.cases, 'shared case')}, from "
        f"{found.baseline_runs:,} and {plural(found.candidate_runs, 'run')}, "
        f"with {found.confidence * 100:.3g}% intervals."
    )
    if found.unpaired_cases:
        text += f" Left out: {plural(found.unpaired_cases, 'case')} that only one version ran."
    return text


def _markdown(found: Comparison) -> str:
    agent, baseline, candidate = map(_code, (found.agent, found.baseline, found.candidate))
    table = [
        [column.header for column in _COLUMNS],
        ["--:" if column.right else "---" for column in _COLUMNS],
        *_rows(found),
    ]
    body = "\n\n".join(
        (
            "\n".join(f"- {reason}" for reason in found.reasons),
            "\n".join(f"| {' | '.join(cells)} |" for cells in table),
            _basis(found),
        )
    )
    # GitHub would set what stands between two dollar signs as mathematics.
    body = body.replace("$", r"\$")
    return f"### {agent}: {candidate} against {baseline}: **{found.verdict}**\n\n{body}"


def _code(name: str) -> str:
    """A code span, in which no markup, link or mention takes effect."""
    fence = "`" * (1 + max(map(len, re.findall("`+", name)), default=0))
    gap = " " if "`" in name else ""
    return f"{fence}{gap}{printable(name)}{gap}{fence}"
