"""The templates, style, filters and chart geometry that the report and the web app share."""

import json
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from math import ceil, floor, log10
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from wakeline.reports import stats_text
from wakeline.schema import formats

STYLE_SHEETS = [Path(__file__).with_name("templates") / name for name in ("app.css", "charts.css")]


def environment(*packages: str) -> Environment:
    """With the templates of these packages too."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in (*packages, "wakeline.reports")]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals.update(Axis=Axis, line=line, wording=stats_text, formats=formats)
    templates.filters.update(
        money=partial(_figure, formats.format_cost, "a call of unknown cost"),
        tokens=partial(_figure, formats.format_tokens, "a call of unknown usage"),
        duration=formats.format_duration,
        number="{:,}".format,
        percent=lambda share: formats.UNKNOWN if share is None else f"{share:.0%}",
        plural=formats.plural,
        short=formats.short_id,
        words=lambda name: str(name).replace("_", " "),
        json=partial(json.dumps, indent=2, ensure_ascii=False, default=str),
        time=_time,
        ago=partial(_time, form="ago"),
    )
    return templates


def _visible(value: object) -> object:
    """Spell out control characters in users' text. Our own markup passes as it is."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return formats.printable(value.replace("\r\n", "\n"), lines=True)
    return value


def _figure(write: Any, left_out: str, value: float | None, is_partial: bool = False) -> Markup:
    if value is None:
        return Markup('<span class="muted">{}</span>').format(formats.UNKNOWN)
    if is_partial:
        marked = Markup('<span class="partial" title="At least. It leaves out {}.">{}</span>')
        return marked.format(left_out, write(value, True))
    return Markup.escape(write(value))


def _time(moment: datetime, form: str = "full") -> Markup:
    """The web app's script puts it in the reader's time zone."""
    marked = Markup('<time datetime="{}" data-form="{}">{}</time>')
    text = f"{moment:%Y-%m-%d}" if form == "date" else f"{moment:%Y-%m-%d %H:%M:%S %Z}"
    return marked.format(moment.isoformat(), form, text)


class Axis(NamedTuple):
    """A scale from zero to a round number."""

    ticks: tuple[float, ...]

    @classmethod
    def up_to(cls, largest: float) -> "Axis":
        if largest <= 0:
            return cls((0.0, 1.0))
        power = 10.0 ** floor(log10(largest / 4))
        step = next(each * power for each in (1, 2, 5, 10) if each * power * 4 >= largest)
        return cls(tuple(step * index for index in range(ceil(largest / step) + 1)))

    def at(self, value: float) -> str:
        return f"{100 * value / self.ticks[-1]:.2f}%"


def line(shares: Sequence[float]) -> str:
    """The points of an SVG polyline through evenly spaced values from 0 to 1."""
    if len(shares) == 1:
        shares = [shares[0]] * 2
    return " ".join(
        f"{100 * index / (len(shares) - 1):.2f},{100 * (1 - share):.1f}"
        for index, share in enumerate(shares)
    )
