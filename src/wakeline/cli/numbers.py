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
    fraction, and a comma in a `whole` number separates thousands.
    """
    unsure = MAYBE_GROUPED.fullmatch(text)
    if unsure and not (whole and unsure[1] == ","):
        if unsure[1] not in decimal_marks:
            raise ConfigurationError(
                f"{name} is {text!r}, which may be a fraction or thousands: "
                "for thousands drop the separator, and for a fraction add a 0"
            )
    elif grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    try:
        return float(text if whole else text.replace(",", "."))
    except ValueError:
        return None
