"""Lets commands share groups of options, each written once as a dataclass."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import is_dataclass
from inspect import Parameter, signature
from typing import Annotated, Any, get_args


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees each dataclass parameter as its fields; the command gets the dataclass, filled in.

    A field is `Annotated[TYPE, Option(...)]` with a default, or another group. The first line of a group's
    docstring heads its options in `--help`.
    """

    def flat(**values: Any) -> None:
        _call(command, values)

    flat.__name__, flat.__doc__ = command.__name__, command.__doc__
    flat.__signature__ = signature(command).replace(parameters=list(_leaves(command)))  # type: ignore[attr-defined]
    flat.__annotations__ = {}
    return flat


def _leaves(owner: Callable[..., Any], heading: str | None = None) -> Iterator[Parameter]:
    for parameter in signature(owner).parameters.values():
        if is_dataclass(group := parameter.annotation):
            yield from _leaves(group, group.__doc__.splitlines()[0].rstrip("."))  # type: ignore[arg-type,union-attr]
        else:
            kind, option = get_args(parameter.annotation)
            option = copy(option)
            option.rich_help_panel = heading
            yield parameter.replace(kind=Parameter.KEYWORD_ONLY, annotation=Annotated[kind, option])


def _call(owner: Callable[..., Any], values: dict[str, Any]) -> Any:
    return owner(
        **{
            name: _call(parameter.annotation, values) if is_dataclass(parameter.annotation) else values[name]  # type: ignore[arg-type]
            for name, parameter in signature(owner).parameters.items()
        }
    )
