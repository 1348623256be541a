"""The `dohwatch` command."""

import os
import sys

import typer

from dohwatch.cli.classify import classify
from dohwatch.cli.demo import demo
from dohwatch.cli.evaluate import evaluate
from dohwatch.cli.flows import flows
from dohwatch.cli.output import notice
from dohwatch.cli.papers import papers
from dohwatch.cli.scan import scan
from dohwatch.cli.serve import agent, edge, up
from dohwatch.cli.train import train
from dohwatch_flows.errors import InputError

app = typer.Typer(
    help="Find encrypted DNS in network traffic, and tell ordinary use from tunnels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo, scan, flows, classify, up, agent, edge, train, evaluate, papers):
    app.command()(command)


def main() -> None:
    # Importing NumPy would start a BLAS thread for each core, which spins and is never used.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app()
    except InputError as error:
        notice(str(error))
        sys.exit(2)
    except OSError as error:  # a full disk, or an output folder that cannot be written
        notice(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(1)
