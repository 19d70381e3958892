"""Tell a release of a known model from a new model whose name starts the same way."""

import re

_SEPARATORS = "-@:._"
# Dates, revisions and Bedrock's `:0:200k`. None of them changes what a model costs.
_RELEASE = (
    r"(?:[-@._](?:\d{3,8}|\d\d-\d\d(?:\d\d)?|v\d+|latest|preview|exp|instruct)|:\d+k?|\[\d+m\])*"
)
_SIZE = r"\d+b(?:-it)?"


def is_release_of(name: str, known: int) -> bool:
    """Whether `name` adds only a date or a revision to its first `known` characters.

    `claude-opus-4-1-20250805` is a release of `claude-opus-4-1`; `claude-opus-4-10` and
    `claude-opus-4-1-turbo` are not.
    """
    if known == len(name):
        return True
    if name[known] not in _SEPARATORS and name[known] != "[":
        if name[known - 1] == "-" and re.fullmatch(_SIZE, name[known:]):
            return True  # a family listed as `gemma-3-`
        # The known part stops inside a word, so all of that word must be a release's.
        known = max(0, *(name.rfind(separator, 0, known) for separator in _SEPARATORS))
    return re.fullmatch(_RELEASE, name[known:]) is not None
