"""The `dohwatch` command."""

import gc
import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer
from typer.core import TyperGroup
from typer.main import get_command

from dohwatch.cli.output import notice
from dohwatch.cli.variables import check_variables
from dohwatch_common.errors import InputError

_PANELS = {
    "Captures and flows": ("demo", "scan", "extract", "flows", "classify", "probe", "findings"),
    "Services": ("up", "agent", "edge", "credentials"),
    "Models": ("train", "evaluate", "papers"),
    "Federation": ("federate", "cloud", "trainer", "label", "rollout"),
}
_MODULES = dict.fromkeys(["up", "agent", "edge"], "serve")  # any other is in the module of its name


def application(wanted: str | None = None) -> typer.Typer:
    """With only the wanted command if there is such a one, since declaring them all slows a start."""
    app = typer.Typer(
        help="Find encrypted DNS in network traffic, and tell ordinary use from tunnels.",
        no_args_is_help=True,
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        pretty_exceptions_enable=False,
        callback=_options,
    )
    panels = {name: panel for panel, names in _PANELS.items() for name in names}
    for name in [wanted] if wanted in panels else panels:
        command = getattr(import_module(f"dohwatch.cli.{_MODULES.get(name, name)}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panels[name])
        else:
            app.command(rich_help_panel=panels[name])(command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("dohwatch", version("dohwatch"))
        raise typer.Exit


def _options(
    context: typer.Context,
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    assert isinstance(context.command, TyperGroup)
    assert context.invoked_subcommand
    check_variables(context.command.commands[context.invoked_subcommand], lambda: get_command(application()))


def _unwind(number: int, _: object) -> None:
    """Leave as on Ctrl-C, so that temporary files and child processes go too. A second signal kills."""
    signal.signal(number, signal.SIG_DFL)
    sys.exit(128 + number)


def main() -> None:
    signal.signal(signal.SIGTERM, _unwind)
    # Importing NumPy would start a BLAS thread for each core, which spins and is never used.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Training's threads would spin while they wait for each other: ten times slower if one core is busy.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    gc.set_threshold(50_000)  # at the default, collecting takes a tenth of the time
    # gRPC would write a line for each failed handshake, twice a second and in a format of its own.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        application(*sys.argv[1:2])()
    except InputError as error:
        notice(str(error))
        sys.exit(2)
    except OSError as error:  # a full disk, or an output folder that cannot be written
        notice(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(1)
    finally:
        gc.freeze()  # or Python would search every object for cycles, twice, just before it exits
