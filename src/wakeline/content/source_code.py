"""Tell `token = lexer.next()` from `token = hunter2`. In doubt, a value is a secret."""

import re
from collections.abc import Callable

_LONGEST = 200
_WORDS = (
    *("None", "null", "undefined", "True", "true", "False", "false", "await", "lambda", "yield"),
    *("str", "bytes", "int", "bool", "string", "String", "SecretStr", "Token"),
)
_OWNERS = ("self.", "this.", "cls.", "args.", "settings.", "config.", "process.env.")
_CLOSERS = ")]}:"
_CALL = r"([A-Za-z_][\w.]*)[(\[][\w.=*()\[\]]*"
_PLACEHOLDER = r"\$?\{([A-Za-z_.]+)\}|\$([A-Z_]+)"


def is_placeholder(value: str, names_credential: Callable[[str], bool]) -> bool:
    """True for `${DB_PASSWORD}`, `$API_KEY` and `{token}`."""
    found = re.fullmatch(_PLACEHOLDER, value)
    return found is not None and (value.startswith("${") or names_credential(value))


def is_expression(
    before: str, value: str, after: str, names_credential: Callable[[str], bool]
) -> bool:
    """Whether the unquoted `value` is code. `before` ends with the name that it is given to."""
    if len(value) > _LONGEST:
        return False
    name = value.rstrip(_CLOSERS)
    if name in _WORDS:
        return True
    is_argument = value[len(name) :].startswith(")") or after.rstrip() == ","
    if call := re.fullmatch(_CALL, value.removesuffix(":"), re.ASCII):
        is_whole = value[-1] in "([" + _CLOSERS or is_argument
        is_compound = re.search("[a-z]{2}[._][a-z]{2}", call[1]) is not None
        return is_whole and (is_compound or not re.search(r"(?<!\[)\d", value))
    if not re.fullmatch(r"[A-Za-z_.]+", name):
        return False
    if "." in name:
        return name.startswith(_OWNERS) or names_credential(name.rpartition(".")[2])
    # A bare name is also what a weak password looks like, so it must repeat what it is given to.
    target = before.rstrip(" :=\"'").lower()
    repeats = target.endswith(name.lower().rpartition("_")[2]) and names_credential(name)
    return repeats and (is_argument or re.search(r"\b(self|this)\.\w+$", target) is not None)
