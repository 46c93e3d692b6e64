"""The page of commands, from the same definitions as `--help`."""

import textwrap
from collections.abc import Iterator

import typer.main
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from docs.generator.markdown import format_code_block, format_table, link_to_heading, wrap
from nightfuse.cli import app

_INTRODUCTION = """
# Commands

This page lists every command and option. Add `--help` to a command to see the same text in the terminal, and run
`nightfuse --version` to see the version. The [glossary](../glossary.md) explains the terms.

A command exits with 0 if it succeeds, with 1 if it fails or finds a problem, and with 2 if it cannot parse its options.
In the output of `--json`, a time is in UTC and in ISO 8601, such as `2026-12-30T02:15:04.603648Z`.
"""


def render() -> Iterator[str]:
    """Yield the blocks of the page."""
    root = typer.main.get_group(app)
    commands_by_panel: dict[str, dict[str, TyperCommand]] = {}
    for name, entry in root.commands.items():
        assert isinstance(entry, TyperCommand | TyperGroup)
        panel = commands_by_panel.setdefault(str(entry.rich_help_panel), {})
        panel.update(_list_commands(f"nightfuse {name}", entry))

    yield _INTRODUCTION
    overview = [
        [link_to_heading(f"`{name}`", name), _split_help(command)[0]]
        for commands in commands_by_panel.values()
        for name, command in commands.items()
    ]
    yield format_table(["Command", "Purpose"], overview)
    for title, commands in commands_by_panel.items():
        yield f"## {title}"
        for name, command in commands.items():
            yield from _render_command(name, command)


def _list_commands(name: str, entry: object) -> Iterator[tuple[str, TyperCommand]]:
    """Yield a command with its full name, or else all the commands of a group such as `nightfuse airflow`."""
    if isinstance(entry, TyperGroup):
        for member_name, member in entry.commands.items():
            yield from _list_commands(f"{name} {member_name}", member)
    elif isinstance(entry, TyperCommand):
        yield name, entry


def _split_help(command: TyperCommand) -> list[str]:
    return (command.help or "").split("\n\n")


def _render_command(name: str, command: TyperCommand) -> Iterator[str]:
    arguments = [parameter for parameter in command.params if isinstance(parameter, TyperArgument)]
    options = [parameter for parameter in command.params if isinstance(parameter, TyperOption) and not parameter.hidden]

    usage = [name, *(_spell_option(option) for option in options if option.required)]
    if any(not option.required for option in options):
        usage.append("[OPTIONS]")
    usage += [_spell_argument(argument) for argument in arguments]

    yield f"### `{name}`"
    yield format_code_block("text", " ".join(usage))
    for paragraph in _split_help(command):
        is_example = paragraph.startswith("    ")
        yield format_code_block("sh", textwrap.dedent(paragraph)) if is_example else wrap(paragraph)
    rows = [[f"`{_spell_argument(argument)}`", _describe_argument(argument)] for argument in arguments]
    rows += [[f"`{_spell_option(option)}`", _describe_option(option)] for option in options]
    yield format_table(["Argument or option" if arguments else "Option", "Description"], rows)


def _spell_argument(argument: TyperArgument) -> str:
    spelling = argument.metavar or str(argument.name).upper()
    if argument.required or spelling.removesuffix("...").endswith("]"):
        return spelling
    return f"[{spelling}]"


def _describe_argument(argument: TyperArgument) -> str:
    if argument.default is None or not argument.show_default:
        return argument.help or ""
    return f"{argument.help} The default is `{argument.default}`."


def _spell_option(option: TyperOption) -> str:
    names = ", ".join([*sorted(option.opts, key=len), *option.secondary_opts])
    return names if option.is_flag else f"{names} {option.metavar or 'VALUE'}"


def _describe_option(option: TyperOption) -> str:
    if option.required:
        return f"{option.help} This option is required."
    if option.secondary_opts:
        return f"{option.help} The default is `{option.opts[0] if option.default else option.secondary_opts[0]}`."
    if option.is_flag or option.default is None or not option.show_default:
        return option.help or ""
    return f"{option.help} The default is `{option.default}`."
