"""The `wakeline` command in this process, and the model that `wakeline demo` serves."""

from typer.testing import CliRunner

from wakeline.cli.app import app
from wakeline.cli.demo.scripted_model import scripted_model

__all__ = ["cli", "scripted_model"]


def cli(*arguments, typed=None, charset="utf-8", **environment):
    """Its `.exit_code`, `.stdout` and `.output`. A crash raises: it is never just an exit code."""
    runner = CliRunner(charset=charset, env=environment)
    return runner.invoke(app, arguments, input=typed, catch_exceptions=False)
