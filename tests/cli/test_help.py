import subprocess
import sys

import pytest
import typer

from nightfuse import cli


def list_commands(command, words=()):
    yield pytest.param(words, command, id=" ".join(words) or "nightfuse")
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_commands(subcommand, (*words, name))


COMMANDS = list(list_commands(typer.main.get_command(cli.app)))


@pytest.mark.parametrize(("words", "command"), COMMANDS)
def test_help_shows_flags_without_a_value(words, command, nightfuse):
    said = nightfuse(*words, "--help")
    assert said.code == 0 and "--help" in said.out
    assert "<bool>" not in said.out


@pytest.mark.parametrize(("words", "command"), COMMANDS)
def test_every_command_has_a_paragraph_and_every_option_a_sentence(words, command):
    assert "\n\n" in command.help.strip()
    assert [parameter.name for parameter in command.params if not (parameter.help or "").endswith(".")] == []


def test_the_command_line_loads_no_heavy_library_before_a_command_runs():
    code = "import sys, nightfuse.cli; print({'pydantic', 'numpy', 'pyarrow', 'deltalake'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
