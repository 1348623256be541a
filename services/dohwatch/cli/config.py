"""`--config`: a TOML file of settings, which variables and the command line override."""

from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Context, Option
from typer.core import TyperOption

from dohwatch.runtime.text import did_you_mean
from dohwatch_common.errors import InputError

MAX_BYTES = 1 << 20


def _apply(context: Context, path: Path | None) -> Path | None:
    """Makes the file's values the command's defaults."""
    if path is None:
        return None
    options = {
        each.opts[0].removeprefix("--"): each
        for each in context.command.params
        if isinstance(each, TyperOption) and not each.is_eager
    }
    defaults = {}
    for key, value in _read(path).items():
        if key not in options:
            hint = did_you_mean(key.lower(), options)
            raise InputError(f"{path}: `dohwatch {context.info_name}` has no setting {key!r}{hint}")
        option = options[key]
        try:
            defaults[option.name] = _as_typed(option, value)
            option.process_value(context, defaults[option.name])
        except BadParameter as error:
            raise InputError(f"{path}: {key}: {error.message}") from None
    context.default_map = defaults
    return path


def _read(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is too long to be a configuration file")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"--config {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def _as_typed(option: TyperOption, value: object) -> object:
    """The value as the command line would give it, so that both are read by the same rules."""
    if option.is_flag:
        if not isinstance(value, bool):
            raise BadParameter("must be true or false")
        return value
    if option.multiple:
        return [_word(each) for each in (value if isinstance(value, list) else [value])]
    return _word(value)


def _word(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise BadParameter("must be a string or a number")
    if value == "" or "\0" in str(value):
        raise BadParameter("must not be empty or hold a NUL character")
    return str(value)


ConfigFile = Annotated[
    Path | None,
    Option(
        envvar="DOHWATCH_CONFIG",
        metavar="FILE",
        callback=_apply,
        is_eager=True,
        help="A TOML file whose keys are these options. Variables and the command line override it.",
    ),
]
