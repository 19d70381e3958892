"""`outcome` and `score`, for one run or from a file."""

import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import typer

from wakeline._runtime.state import Stage, runtime
from wakeline.cli import result_files
from wakeline.cli.numbers import typed_number
from wakeline.cli.output import BAD_USAGE, fail, note, print_json, say, say_lines, styled
from wakeline.cli.result_files import OUTCOMES, Result
from wakeline.cli.shared_options import Json, RunId, option
from wakeline.gates.outcomes import Evaluation, evaluation
from wakeline.schema.errors import ConfigurationError, RunNotFound
from wakeline.schema.formats import plural, short_id
from wakeline.schema.rows import RunRow
from wakeline.schema.score_names import folded
from wakeline.schema.times import nanoseconds
from wakeline.store import active, run_search

MAX_FILE_BYTES = 64 << 20
MAX_PROBLEMS = 20

Note = Annotated[
    str | None, typer.Option("--note", metavar="TEXT", help="A reason, to keep on record.")
]


def outcome(
    run: Annotated[
        str | None, typer.Argument(metavar="RUN", help="A run's id, its start, or 'last'.")
    ] = None,
    result: Annotated[
        str | None, typer.Argument(metavar="pass|fail", help="Whether it did its job.")
    ] = None,
    why: Note = None,
    source: Annotated[
        Path | None,
        typer.Option("--from", metavar="FILE", help="Import CSV or JSON Lines. - is stdin."),
    ] = None,
    since: Annotated[
        str | None, option("WHEN", "With --from: match only the runs since then.")
    ] = None,
    lower_is_better: Annotated[
        list[str] | None,
        typer.Option(metavar="SCORE", help="With --from: a low value is good. May be repeated."),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="With --from: it holds no score. May be repeated."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Record whether a run really succeeded. The last outcome stands.

    A file for --from names each run by a column run_id, or by agent, version and case. Its column
    outcome holds pass or fail, note holds a reason, and any other column of numbers is a score. If
    a row is bad, nothing is imported.

    Examples:
      wakeline outcome last fail --note "wrong order"
      wakeline outcome --from graded.csv --lower-is-better toxicity
    """
    if source is not None and not (run or why):
        _import(source, nanoseconds(since, "--since"), lower_is_better or [], ignore or [], as_json)
        return
    if source or since or lower_is_better or ignore or run is None or result is None:
        fail("give either a run and pass or fail, or --from FILE", BAD_USAGE)
    if (passed := OUTCOMES.get(result.strip().lower())) is None:
        fail(f"an outcome is pass or fail, not {result!r}", BAD_USAGE)
    with _recording() as results:
        results.outcome(row := results.run(run), passed, why)
    if as_json:
        print_json({"run_id": row.id, "agent": row.agent, "passed": passed})
    else:
        word = styled("passed", "green") if passed else styled("failed", "red")
        say(f"Run {short_id(row.id)} of {row.agent} ", word, ".")


def score(
    run: RunId,
    name: Annotated[str, typer.Argument(help="The score's name.")],
    typed: Annotated[
        str, typer.Argument(metavar="VALUE", help="Any number. Put -- before a negative one.")
    ],
    why: Note = None,
    lower_is_better: Annotated[
        bool, typer.Option("--lower-is-better", help="A low value is good, as for toxicity.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Give a run a number from a judge, a test or a user.

    Example: wakeline score last helpfulness 0.8
    """
    value = typed_number("VALUE", typed, "0.8")
    with _recording() as results:
        results.score(row := results.run(run), name, value, why, False if lower_is_better else None)
    if as_json:
        print_json({"run_id": row.id, "agent": row.agent, "name": name, "value": value})
    else:
        say(f"Run {short_id(row.id)} of {row.agent} has {name} {value:g}.")


@contextmanager
def _recording() -> Iterator[Evaluation]:
    from opentelemetry.sdk.resources import Resource

    from wakeline.otlp import endpoint

    active.require().record_crashes()
    if (collector := endpoint.resolve(None)) and collector.logs:
        runtime.put(endpoint.LogTarget(collector.logs, Resource.create()))
    with evaluation() as results:
        yield results
    if not runtime.flush(2, Stage.LOG_EXPORT):
        note("It is stored, but the collector has not taken its event.")


def _import(
    source: Path, since_ns: int | None, lower: list[str], ignore: list[str], as_json: bool
) -> None:
    found = result_files.read(_text_of(source), ignore)
    rows = [row for row in found.rows if row.passed is not None or row.scores]
    names = sorted({name for row in rows for name in row.scores})
    if unknown := [name for name in lower if folded(name) not in names and not found.problems]:
        hint = f"name one of {', '.join(names)}" if names else "leave out --lower-is-better"
        fail(f"{source} has no score {unknown[0]!r}: {hint}", BAD_USAGE)
    if not (rows or found.problems):
        fail(f"{source} has no outcome and no score: name a column outcome", BAD_USAGE)
    with _recording() as results:
        problems = found.problems + _store(results, rows, since_ns, set(map(folded, lower)))
        if problems:
            problems.sort(key=lambda problem: int(problem.split()[1].rstrip(":")))
            say_lines("\n".join(problems[:MAX_PROBLEMS]), stderr=True)
            bad = f"{plural(len(problems), 'bad row')} in {source}"
            fail(f"{bad}. Nothing was imported: correct the file, and run this again", BAD_USAGE)
    outcomes, scores = sum(row.passed is not None for row in rows), sum(len(r.scores) for r in rows)
    blank = len(found.rows) - len(rows)
    if as_json:
        counts = {"outcomes": outcomes, "scores": scores, "blank_rows": blank}
        print_json({**counts, "score_names": names, "ignored_columns": found.ignored})
        return
    named = f" ({', '.join(names)})" if names else ""
    say(f"Imported {plural(outcomes, 'outcome')} and {plural(scores, 'score')}{named}.")
    if blank:
        note(f"Left out {plural(blank, 'row')} with no outcome and no score.")
    if found.ignored:
        note(
            f"Ignored these columns: {', '.join(name or '(no header)' for name in found.ignored)}."
        )


def _text_of(source: Path) -> str:
    try:
        with sys.stdin.buffer if str(source) == "-" else source.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            fail(f"{source} is over {MAX_FILE_BYTES >> 20} MiB: import it in parts", BAD_USAGE)
        return data.decode("utf-8-sig")
    except OSError as error:
        fail(
            f"cannot read {source}: {error.strerror}. Give --from a file, or - for stdin", BAD_USAGE
        )
    except UnicodeDecodeError:
        fail(f"{source} is not UTF-8 text: save it as CSV UTF-8", BAD_USAGE)


def _store(
    results: Evaluation, rows: list[Result], since_ns: int | None, lower: Collection[str]
) -> list[str]:
    """Returns the problems."""

    @cache
    def runs_of(agent: str) -> dict[tuple[str | None, ...], list[RunRow]]:
        by_case: dict[tuple[str | None, ...], list[RunRow]] = defaultdict(list)
        for run in run_search.page(results.tx, run_search.Filter(agent, since_ns=since_ns), 2**62):
            by_case[_loose(run.version, run.case_name)].append(run)
        return by_case

    problems = []
    said: dict[tuple[str, str], tuple[Any, int]] = {}
    for row in rows:
        try:
            run = results.run(row.run_id) if row.run_id else _only(row, runs_of(row.case[0]))
            for name, value in {"outcome": row.passed, **row.scores}.items():
                if value is not None:
                    earlier, line = said.setdefault((run.id, name), (value, row.line))
                    if earlier != value:
                        raise ConfigurationError(
                            f"line {line} gives this run another {name}: keep one"
                        )
            if row.passed is not None:
                results.outcome(run, row.passed, row.note)
            for name, value in row.scores.items():
                results.score(run, name, value, row.note, False if name in lower else None)
        except (ConfigurationError, RunNotFound) as error:
            problems.append(f"line {row.line}: {error}")
    return problems


def _loose(*names: str | None) -> tuple[str | None, ...]:
    """Spreadsheets change letter case and how accents are encoded, and pandas writes 1 as 1.0."""
    names = tuple(name and re.sub(r"^(\d+)[.,]00?$", r"\1", name) for name in names)
    return tuple(name and unicodedata.normalize("NFKC", name).casefold() for name in names)


def _only(row: Result, by_case: dict[tuple[str | None, ...], list[RunRow]]) -> RunRow:
    agent, version, case = row.case
    alike = by_case.get(_loose(version, case), [])
    runs = [run for run in alike if (run.version, run.case_name) == (version, case)] or alike
    if len(runs) == 1:
        return runs[0]
    which = f"{agent!r} has {len(runs) or 'no'} runs of version {version!r} in case {case!r}"
    hint = "give a run_id, or narrow them with --since" if runs else "check those three cells"
    raise RunNotFound(f"{which}: {hint}")
