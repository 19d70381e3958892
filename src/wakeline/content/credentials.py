"""Recognise credentials, by the name that they go under and by their shape."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial

MASK = "[masked]"

_NAME_ENDINGS = (
    *("apikey", "accesskey", "secretkey", "privatekey", "accountkey", "subscriptionkey"),
    *("signingkey", "encryptionkey", "masterkey", "password", "passwd", "passphrase"),
    *("secret", "token", "authorization", "cookie", "credential", "connectionstring"),
)
_PLURALS = ("apikeys", "passwords", "secrets", "cookies", "credentials")  # `tokens` is a count
_WHOLE_NAMES = frozenset({"auth", "pwd", "jwt", "bearer"})
_NOT_A_LETTER = re.compile("[^a-z]")


@lru_cache(maxsize=4096)
def _names_credential(name: str) -> bool:
    letters = _NOT_A_LETTER.sub("", name.lower())
    return letters in _WHOLE_NAMES or letters.endswith(_NAME_ENDINGS + _PLURALS)


def names_credential(name: str) -> bool:
    """True for `api_key`, `X-Api-Key`, `dbPassword` and the like."""
    return _names_credential(name[-40:])


def _prefixed(prefix: str, rest: str) -> tuple[str, str]:
    # The look-behind follows the prefix so that the search can skip ahead to that literal.
    return prefix.lower(), rf"(?a)(){prefix}(?<![A-Za-z0-9]{prefix}){rest}"


def _assigned(hint: str, name: str) -> tuple[str, str]:
    value = r"""(?<=")[^"\n]{1,500}(?=")|(?<=')[^'\n]{1,500}(?=')|[^\s"'&,;]{4,}"""
    lead = rf"""{name}["']? {{0,3}}[:=] {{0,3}}["']?(?:(?:bearer|basic|token) )?"""
    return hint, rf"(?i)({lead})(?:{value})"


# A pattern runs only if its hint is in the lower-cased text. Its first group is kept.
_TOKENS = (
    ("-----begin", r"()-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?s:.*?-END [A-Z -]+|.*)"),
    _prefixed("sk-", r"[\w-]{16,}"),  # OpenAI, Anthropic and many compatible services
    _prefixed("sk_", r"\w{16,}"),  # Stripe
    _prefixed("gsk_", r"\w{20,}"),  # Groq
    _prefixed("xai-", r"\w{20,}"),
    _prefixed("hf_", r"[A-Za-z0-9]{30,}"),
    _prefixed("AIza", r"[\w-]{30,}"),  # Google
    _prefixed("ya29", r"\.[\w.-]{20,}"),
    _prefixed("AKIA", r"[A-Z0-9]{16}"),  # AWS
    _prefixed("ASIA", r"[A-Z0-9]{16}"),
    _prefixed("gh", r"[pousr]_[A-Za-z0-9]{30,}"),
    _prefixed("github_pat_", r"\w{20,}"),
    _prefixed("glpat-", r"[\w-]{20,}"),
    _prefixed("xox", r"[a-z]-[\w-]{10,}"),  # Slack
    ("eyj", r"()eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*"),  # a JSON web token
    ("bearer ", r"(?i)(bearer )[\w.~+/=-]{16,}"),
    ("://", r"(://[^\s/:@]{0,200}:)[^\s/]{1,500}(?=@)"),
    ("key=", r"([?&]key=)[\w-]{8,}"),
)
_SHAPES = (
    *_TOKENS,
    _assigned("key", "(?:api|access|secret|private|account)[_-]?key"),
    _assigned("passw", "passw(?:or)?d"),
    _assigned("secret", "secret"),
    _assigned("token", "token"),
    _assigned("authorization", "authorization"),
)
_ASSIGNMENTS = frozenset(pattern for _, pattern in _SHAPES[len(_TOKENS) :])
_compiled = cache(re.compile)  # on first use, since most programs never meet most of them


def masker_for(text: str) -> Callable[[str], str] | None:
    """A function that masks the credentials in any part of `text`, or None if it holds none."""
    lowered = text.lower()
    patterns = [_compiled(pattern) for hint, pattern in _SHAPES if hint in lowered]
    return partial(_mask, patterns) if patterns else None


def find_credentials(text: str) -> Iterator[tuple[int, int]]:
    """Where each credential that is known by its shape alone starts and ends."""
    lowered = text.lower()
    for hint, pattern in _TOKENS:
        if hint in lowered:
            yield from ((found.end(1), found.end()) for found in _compiled(pattern).finditer(text))


def _mask(patterns: list[re.Pattern[str]], text: str) -> str:
    if len(text) > 8:
        for pattern in patterns:
            text = pattern.sub(_keep_lead, text)
    return text


def _keep_lead(match: re.Match[str]) -> str:
    lead, text = match[1], match.string
    value = text[match.end(1) : match.end()]
    if _is_placeholder(value):
        return match[0]
    if match.re.pattern in _ASSIGNMENTS and lead.rstrip().endswith(("=", ":")):
        before = text[max(match.start() - 40, 0) : match.end(1)]
        if _is_expression(before, value, text[match.end() : match.end() + 2]):
            return lead + match.re.sub(_keep_lead, value)  # its arguments may hold one
    return lead + MASK


# Source code that only looks like a secret
_LONGEST = 200
_WORDS = (
    *("None", "null", "undefined", "True", "true", "False", "false", "await", "lambda", "yield"),
    *("str", "bytes", "int", "bool", "string", "String", "SecretStr", "Token"),
)
_OWNERS = ("self.", "this.", "cls.", "args.", "settings.", "config.", "process.env.")
_CLOSERS = ")]}:"
_CALL = r"([A-Za-z_][\w.]*)[(\[][\w.=*()\[\]]*"
_PLACEHOLDER = r"\$?\{([A-Za-z_.]+)\}|\$([A-Z_]+)"


def _is_placeholder(value: str) -> bool:
    """True for `${DB_PASSWORD}`, `$API_KEY` and `{token}`."""
    found = re.fullmatch(_PLACEHOLDER, value)
    return found is not None and (value.startswith("${") or names_credential(value))


def _is_expression(before: str, value: str, after: str) -> bool:
    """Tell `token = lexer.next()` from `token = hunter2`. In doubt, a value is a secret.

    `value` is unquoted. `before` ends with the name that it is given to.
    """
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
