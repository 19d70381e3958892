"""Keeps secrets out of reported states and of the text of files, and finds changed settings."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, TypeGuard

from wakeline.content.copying import MAX_DEPTH, MAX_ITEMS
from wakeline.content.credentials import MASK, find_credentials, masker_for, names_credential
from wakeline.content.digests import Unreadable, digest
from wakeline.content.rendering import redacted
from wakeline.schema.changes import FieldChange

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_WORDS = frozenset({"secret", "password", "passwd", "pass", "pwd", "salt", "pepper"})
_HARMLESS_KEYS = frozenset({"sort", "primary", "foreign", "partition", "cache", "public", "hot"})

_Span = tuple[int, int]

_SETTINGS_FILE = re.compile(
    r"(?i)\.(env|ini|cfg|cnf|conf|config|toml|ya?ml|json[c5l]?|properties|tf|tfvars|tfstate|hcl"
    r"|xml|service)(\.|~?$)|^[._]\w+rc$|^\.?(credentials|secrets?|(kube|git)?config|profile)$"
    r"|^dockerfile"
)
_KEY = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,200}+)(?P<quote>\\?["'])?\]?[ \t]*+(?P<sign>=>|:=|=|:)"""
    r"""(?![=:]|//)[ \t]*+"""
)
_LINE_LEAD = re.compile(r"""[\ufeff \t]*(?:[#;]+ *)?(?:- +)?(?:(?i:export|env|set) +)?["']?""")
_STRING = re.compile(
    r'''(?s)"""(?:\\.|.)*?(?:"""|\Z)|\'\'\'.*?(?:\'\'\'|\Z)|"(?:\\.|[^"])*+"?|'(?:''|[^'])*+'?'''
    r"""|`[^`]*+`?|\\".*?(?:\\"|\Z)"""
)
_NESTING = re.compile(rf"{_STRING.pattern}|[][{{}}()]")
_BARE = re.compile(r"[^,}\]\r\n]*")
_INDENT = re.compile(r"^[ \t]*(?:- +)?")
_SPACE = re.compile(r"\s*")
_REST = re.compile(r"[^\n]*")
# In code, what may stand between a name and its string: a type, a bracket, or `SecretStr(`
_TO_STRING = re.compile(
    r"(?:[\w.\[\] |]{1,100}+=(?!=)[ \t]*+)?(?:(?:[\w.]*Secret\w*+|Field)?\(\s*+(?:default=)?)?"
)
_DEFAULT = re.compile(  # as in `getenv("DB_PASS", "x")`
    r"""\(\s*+["']([\w.-]{1,200}+)["'],\s*+(?:default *= *)?("[^"\n]*+"|'[^'\n]*+')"""
)
_DOCKER_ENV = re.compile(r"(?mi)^[ \t]*+env[ \t]++(\w++)[ \t]++(.+)")
_HEREDOC = re.compile(r"""<<[-~]?["']?(\w+)""")
_NO_SECRET = re.compile(r"(?i)(true|false|null|none)[ \t\r]*(?=[,}\n]|\Z)")
_NAME_THEN_VALUE = re.compile(  # as in `name: DB_PASS` and `value: x`
    r"""(?i)\b(?:name|key)["']?[ \t]*+[:=][ \t]*+["']?([\w.-]{1,200}+)["',\s]++(?=value\b)"""
)
_ELEMENT = re.compile(r"(?s)<([\w.:-]{1,200}+)[^<>]*+>(<!\[CDATA\[.*?(?:\]\]>|\Z)|[^<]*+)")
_SECTION = re.compile(r"(?m)^\[+([^][\n]*+)\]+[ \t\r]*$")
_KUBERNETES_SECRET = re.compile(r"""\bkind["']?: *["']?Secret\b""")
_PASSWORD_FILES = {
    "netrc": r'(?i)\b(?:password|account)\s+("[^"]*"|\S+)',
    "pgpass": r"(?m)^(?:(?:\\.|[^:\n])*+:){4}(.+)",
    "htpasswd": r"(?m)^[^:\n]*+:(.+)",
}


def names_secret(name: str) -> bool:
    """Wider than for telemetry: among settings, `STRIPE_KEY` and `DB_PASS` are secrets too."""
    words = [word.lower() for word in _WORD.findall(name)]
    is_key = len(words) > 1 and words[-1] == "key" and words[-2] not in _HARMLESS_KEYS
    return is_key or names_credential(name) or not _SECRET_WORDS.isdisjoint(words)


def mask_text(text: str) -> str:
    mask = masker_for(text)
    return mask(text) if mask else text


def mask_state(value: object) -> Any:
    """The value as bounded JSON data, without its secrets."""
    return _mask_names(redacted(value))


def mask_setting(name: str, value: object) -> Any:
    if value is None or type(value) is bool or not names_secret(name):
        return mask_state(value)
    return MASK


def is_mapping(value: object) -> TypeGuard[Mapping[Any, Any]]:
    return issubclass(type(value), Mapping)  # isinstance would make a lazy proxy load its target


def changed_fields(before: object, after: object) -> tuple[FieldChange, ...]:
    """Compares the real values, so that a secret that was replaced shows as changed."""
    old, new = ({} if state is None else state for state in (before, after))
    if not (is_mapping(old) and is_mapping(new)):
        return ()
    return tuple(islice(_compare(old, new, ()), MAX_ITEMS))


def _compare(
    old: Mapping[Any, Any], new: Mapping[Any, Any], above: tuple[str, ...]
) -> Iterator[FieldChange]:
    for key in {**old, **new}:
        path, before, after = (*above, str(key)), old.get(key), new.get(key)
        if key in old and key in new and _same(before, after):
            continue
        if is_mapping(before) and is_mapping(after) and len(path) < MAX_DEPTH:
            yield from _compare(before, after, path)
            continue
        guard = next(filter(names_secret, path), "")
        yield FieldChange(
            name=redacted(".".join(path)),
            kind="added" if key not in old else "changed" if key in new else "removed",
            before=mask_setting(guard, before),
            after=mask_setting(guard, after),
        )


def _same(one: object, other: object) -> bool:
    """By digest, since `==` would run their code, and load the lazy fields of an ORM's row."""
    try:
        return one is other or digest(one, b"", exact=True) == digest(other, b"", exact=True)
    except Unreadable:
        return False


def _mask_names(data: Any, name: str = "") -> Any:
    if data is not None and not isinstance(data, bool) and names_secret(name):
        return MASK
    if isinstance(data, dict):
        return {key: _mask_names(value, key) for key, value in data.items()}
    return [_mask_names(item) for item in data] if isinstance(data, list) else data


def masked_lines(text: str, path: str, *, is_settings: bool = False) -> list[str]:
    """One for each line of the text. In code, only a string that is assigned counts as a value."""
    name = os.path.basename(path)
    is_settings = is_settings or bool(_SETTINGS_FILE.search(name))
    spans = [*find_credentials(text), *_values(text, is_settings)]
    for named in (_ELEMENT, _DOCKER_ENV) if is_settings else (_DEFAULT,):
        spans += [m.span(2) for m in named.finditer(text) if names_secret(m[1])]
    if pattern := _PASSWORD_FILES.get(name.lstrip("._")):
        spans += [match.span(1) for match in re.finditer(pattern, text)]
    parts: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if end > done:
            start = max(start, done)
            parts += text[done:start], re.sub(r"\S[^\r\n]*", MASK, text[start:end])
            done = end
    return "".join([*parts, text[done:]]).split("\n")


def _values(text: str, is_settings: bool) -> Iterator[_Span]:
    renamed = {match.end(): match[1] for match in _NAME_THEN_VALUE.finditer(text)}
    also = ("data", "stringData") if _KUBERNETES_SECRET.search(text) else ()
    sections = [(m.start(), _is_secret_section(m[1])) for m in _SECTION.finditer(text)][::-1]
    position, in_secrets = 0, False
    while key := _KEY.search(text, position):
        position = key.end()
        while sections and sections[-1][0] < key.start():
            in_secrets = sections.pop()[1]
        name = renamed.get(key.start(), key["name"])
        if not (names_secret(name) or name in also or in_secrets):
            continue
        string = None if is_settings else _STRING.match(text, _end(_TO_STRING, text, position))
        span = _setting(text, key) if is_settings else string and string.span()
        if span and not _NO_SECRET.match(text, span[0]):
            yield span
            position = span[1]


def _is_secret_section(title: str) -> bool:
    return title.rpartition(".")[2].lower() in ("secrets", "credentials", "passwords", "api_keys")


def _setting(text: str, key: re.Match[str]) -> _Span:
    """The value after a key, in JSON, YAML, TOML, INI, dotenv, properties or HCL."""
    start = key.end()
    before = text[max(key.start() - 200, 0) : key.start()].rpartition("\n")[2]
    leads_line = bool(_LINE_LEAD.fullmatch(before))
    is_json = bool(key["quote"]) and key["sign"] == ":"
    if is_json and text.startswith(('"', "[", "{"), later := _end(_SPACE, text, start)):
        start = later
    if string := _STRING.match(text, start):
        end = string.end()
    elif text.startswith(("[", "{", "("), start):
        end = _closed(text, start)
    elif heredoc := _HEREDOC.match(text, start):
        last = re.compile(rf"(?m)^[ \t]*{heredoc[1]}\r?$").search(text, start)
        return start, last.end() if last else len(text)
    else:
        is_inline = is_json or before.rstrip().endswith(("{", ","))
        end = _end(_BARE if is_inline else _REST, text, start)
    if not leads_line or (is_json and text.startswith(('"', "[", "{"), start)):
        return start, end
    return start, _continued(text, start, end, indent=len(_INDENT.findall(before)[0]))


def _closed(text: str, start: int) -> int:
    depth = 0
    for token in _NESTING.finditer(text, start):
        depth += (token[0] in ("[", "{", "(")) - (token[0] in ("]", "}", ")"))
        if depth == 0:
            return token.end()
    return len(text)


def _continued(text: str, start: int, end: int, *, indent: int) -> int:
    """Takes in the rest of the line, and the lines that go on with it."""
    end = _end(_REST, text, end)
    is_empty = text[start:end].strip()[:1] in ("", "#")
    while (content := _end(_SPACE, text, end)) < len(text):
        depth = content - text.rfind("\n", end, content) - 1
        is_item = is_empty and depth == indent and text.startswith("- ", content)
        if not (depth > indent or is_item or text.endswith(("\\", "\\\r"), start, end)):
            break
        end = _end(_REST, text, content)
    return end


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start
