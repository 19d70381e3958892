"""Read a number as people write one, with a point or a comma before its fraction."""

import re

from wakeline.schema.errors import ConfigurationError

MAYBE_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}%?")
_GROUPED = re.compile(r"[-+]?(?!0)\d{1,3}([.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")


def parse_number(
    name: str, text: str, *, decimal_marks: str = ".", whole: bool = False
) -> float | None:
    """None if `text` is no number.

    One such as 1,000 is refused, unless its separator is known: one of `decimal_marks` starts a
    fraction, and either mark in a `whole` number separates thousands.
    """
    unsure = MAYBE_GROUPED.fullmatch(text)
    if unsure and not whole:
        if (mark := unsure[1]) not in decimal_marks:
            fraction = re.sub(r"(?=%?$)", "0", text, count=1)
            raise ConfigurationError(
                f"{name} is {text!r}, which may be a fraction or thousands: "
                f"write {text.replace(mark, '')} or {fraction}"
            )
    elif grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    try:
        return float(text if whole else text.replace(",", "."))
    except ValueError:
        return None


def typed_number(name: str, text: str, example: str, *, whole: bool = False) -> float:
    """The value of an argument or an option."""
    if (value := parse_number(name, text.strip(), whole=whole)) is None:
        raise ConfigurationError(f"{name} takes a number such as {example}, not {text!r}")
    return value


def typed_dollars(name: str, text: str | None) -> float | None:
    return (
        None if text is None else typed_number(name, text.strip().removeprefix("$"), "0.02 or 50")
    )
