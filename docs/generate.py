"""Writes commands.md from the commands' own help: python docs/generate.py"""

from collections.abc import Iterator
from enum import Enum, EnumType
from pathlib import Path
from typing import Any, get_args

from typer.main import get_command

from dohwatch.cli.main import application

PAGE = Path(__file__).with_name("commands.md")
INTRODUCTION = """# Commands

`python docs/generate.py` writes this page from the commands' help.

An option is also a variable, unless a † follows it: `--log-format` is `DOHWATCH_LOG_FORMAT`. In a variable,
separate repeated values with spaces. The command line overrides variables, which override `--config`. A
`DOHWATCH_` variable that looks like a misspelt setting ends the command with status 2.
"""


def page() -> str:
    described: dict[str, str] = {}  # each row so far, with the command that it stands under
    commands = _leaves("", get_command(application()))
    return "\n".join([INTRODUCTION, *(line for each in commands for line in _section(*each, described))])


def _leaves(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield name, command
    for word, below in getattr(command, "commands", {}).items():
        yield from _leaves(f"{name} {word}".strip(), below)


def _section(name: str, command: Any, described: dict[str, str]) -> Iterator[str]:
    yield from (f"## {name}", "", " ".join(command.help.split()), "")
    rows = []
    shared: dict[str, list[str]] = {}
    for parameter in command.params:
        row = _row(parameter)
        if (first := described.setdefault(row, name)) == name:
            rows.append(row)
        else:
            shared.setdefault(first, []).append(f"`{_name(parameter)}`")
    if rows:
        yield from ("| Option | Default | Meaning |", "|---|---|---|", *rows, "")
    for first, names in shared.items():
        yield from (f"As for [{first}](#{first.replace(' ', '-')}): {', '.join(names)}.", "")


def _name(parameter: Any) -> str:
    is_option = parameter.param_type_name == "option"
    return str(parameter.opts[0] if is_option else parameter.metavar or parameter.name.upper())


def _choices(parameter: Any) -> list[str]:
    kinds = [kind := parameter.type_descriptor.annotation, *get_args(kind)]
    return [each.value for kind in kinds if isinstance(kind, EnumType) for each in kind]


def _row(parameter: Any) -> str:
    is_option, default = parameter.param_type_name == "option", parameter.default
    value = f" {parameter.metavar}" if is_option and parameter.metavar else ""
    mark = " †" if is_option and not parameter.envvar else ""
    default = default.value if isinstance(default, Enum) else default
    shown = (
        "required" if parameter.required else "" if default is None or default is False else f"`{default}`"
    )
    if isinstance(words := getattr(parameter, "show_default", None), str):
        shown = words
    choices = ", ".join(f"`{each}`" for each in _choices(parameter))
    meaning = " ".join(filter(None, [parameter.help, choices and f"One of {choices}."]))
    cells = f"`{_name(parameter)}{value}`{mark}", shown, meaning
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(page())
