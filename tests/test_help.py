"""The manual leaves flags and arguments to the help and to the docstrings."""

import ast
import inspect
import re
import shlex
from enum import Enum
from importlib import import_module
from pathlib import Path

import pytest
import typer

import wakeline
from tests.support.commands import cli
from wakeline.api import run_handle
from wakeline.cli.app import app
from wakeline.schema.record import Record


def commands(group, *path):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, *path, name)
        else:
            yield " ".join((*path, name)), command


COMMANDS = dict(commands(typer.main.get_command(app)))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_s_help_explains_each_option_and_has_examples_that_parse(name):
    command = COMMANDS[name]
    assert [each.name for each in command.params if not each.help] == []
    printed = cli(*name.split(), "--help", COLUMNS="100", NO_COLOR="1").stdout
    examples = re.findall(rf"^ +(?:Example: )?wakeline {name}\b(.*)", printed, re.MULTILINE)
    assert examples
    for example in examples:
        command.make_context(name, shlex.split(example))


MODULES = "aio", "plugins", "testing", "web"
RECORDS = "wakeline.schema", "wakeline.events", "wakeline.reports.run_diff"
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(import_module, ["wakeline", *(f"wakeline.{each}" for each in MODULES)])
    for name in module.__all__
    if callable(getattr(module, name))
}
# Their names say it all.
PLAIN = {
    *("run_id", "other_run_id", "approval_id", "user_id", "conversation_id", "case", "version"),
    *("name", "agent", "workflow", "tool", "model", "provider", "patches"),
    *("input", "error", "args", "kwargs"),
}
MADE_BY_US = tuple(
    PUBLIC[f"wakeline.{name}"] for name in ("Run", "Stream", "testing.Capture", "plugins.Patches")
)


def records(base=Record):
    for each in base.__subclasses__():
        if each.__module__.startswith(RECORDS) and "[" not in each.__name__:
            yield from (each, *records(each))


def test_each_public_name_and_record_has_a_docstring():
    handles = run_handle.Model, run_handle.Retrieval, run_handle.Check
    missing = []
    for each in {*PUBLIC.values(), *records(), *handles}:
        # A dataclass makes up one that only repeats its signature.
        if (each.__doc__ or f"{each.__name__}(").startswith(f"{each.__name__}("):
            missing.append(each.__qualname__)
        for name, member in vars(each).items() if inspect.isclass(each) else ():
            is_method = inspect.isroutine(member) or isinstance(member, property)
            if is_method and name[0] != "_" and not inspect.getdoc(getattr(each, name)):
                missing.append(f"{each.__qualname__}.{name}")
    assert sorted(missing) == []


def test_each_argument_is_named_in_its_docstring():
    missing = [
        f"{name}({argument})"
        for name, each in PUBLIC.items()
        if not (inspect.isclass(each) and issubclass(each, (Record, Enum, Exception, *MADE_BY_US)))
        for argument in inspect.signature(each).parameters.keys() - PLAIN
        if not re.search(rf"\b{argument}\b", each.__doc__) and "wakeline_capture" not in name
    ]
    assert sorted(missing) == []


def test_an_editor_finds_each_lazy_name_where_python_does():
    source = ast.parse(Path(wakeline.__file__).read_text())
    imported = {
        alias.name: node.module
        for node in ast.walk(source)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    for name in wakeline.__all__:
        assert getattr(import_module(imported[name]), name) is getattr(wakeline, name)
