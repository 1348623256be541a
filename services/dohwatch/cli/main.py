"""The `dohwatch` command."""

import os
import sys
from importlib import import_module

import typer

from dohwatch.cli.output import notice
from dohwatch_flows.errors import InputError

COMMANDS = [
    "demo.demo",
    "scan.scan",
    "flows.flows",
    "classify.classify",
    "serve.up",
    "serve.agent",
    "serve.edge",
    "train.train",
    "evaluate.evaluate",
    "papers.papers",
]

app = typer.Typer(
    help="Find encrypted DNS in network traffic, and tell ordinary use from tunnels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in COMMANDS:
    module, name = command.split(".")
    if os.path.exists(f"{os.path.dirname(__file__)}/{module}.py"):
        app.command()(getattr(import_module(f"dohwatch.cli.{module}"), name))


def main() -> None:
    # Importing NumPy would start a BLAS thread for each core, which spins and is never used.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app()
    except InputError as error:
        notice(str(error))
        sys.exit(2)
