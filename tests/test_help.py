"""The manual leaves flags and arguments to the help and to the docstrings."""

import re
import shlex

import pytest
import typer

from tests.support.commands import cli
from wakeline.cli.app import app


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
