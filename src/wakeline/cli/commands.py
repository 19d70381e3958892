"""What every command gets: a `--store` option, and errors as one line with an exit code."""

import functools
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from wakeline.cli.options import Store
from wakeline.cli.output import BAD_USAGE, NEGATIVE_ANSWER, fail
from wakeline.schema.errors import ConfigurationError, StoreError, WakelineError

_STORE = inspect.Parameter("store", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Store)


@contextmanager
def environment(**variables: str | None) -> Iterator[None]:
    """Set the variables that have a value, for the block and the processes that it starts."""
    given = {name: value for name, value in variables.items() if value is not None}
    before = {name: os.environ[name] for name in given if name in os.environ}
    os.environ.update(given)
    try:
        yield
    finally:
        for name in given:
            os.environ.pop(name, None)
        os.environ.update(before)


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(function)
    def command(*, store: str | None = None, **arguments: Any) -> None:
        try:
            with environment(WAKELINE_STORE=store):
                function(**arguments)
        except (ConfigurationError, StoreError) as error:
            fail(error, BAD_USAGE)  # the question was not answered, so this is no "no"
        except WakelineError as error:
            fail(error, NEGATIVE_ANSWER)

    signature = inspect.signature(function, eval_str=True)
    parameters = [*signature.parameters.values(), _STORE]
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
