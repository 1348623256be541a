"""`python -m lab`: record the matrix, export its flows, or record the demo capture."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import track

from dohwatch_common.errors import InputError
from lab import matrix, recorder

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Runs = Annotated[Path, typer.Argument(help="The folder of recorded runs.")]


def _need_root() -> None:
    if os.geteuid():
        raise InputError("recording makes network namespaces, which needs root")


@app.command()
def record(
    runs: Runs,
    matrix_file: Annotated[Path, typer.Option("--matrix", help="What to record.")] = matrix.DEFAULT_MATRIX,
    only: Annotated[list[str] | None, typer.Option(help="Only runs whose name starts so.")] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Runs at a time.")] = 50,
    retry: Annotated[bool, typer.Option(help="Record failed runs again.")] = False,
    most_lateness_ms: Annotated[
        float, typer.Option(help="Fail a run whose packets were this late on average, for lack of CPU.")
    ] = recorder.MOST_LATENESS_MS,
) -> None:
    """Record each run of the matrix that the folder does not hold yet."""
    _need_root()
    wanted = [
        each
        for each in matrix.scenarios(matrix.load(matrix_file))
        if each.name.startswith((*(only or [""]),))
    ]
    pending = recorder.pending(wanted, runs, retry)
    # A refreshing bar would need a thread, which must not exist when a run is forked.
    ended = recorder.record(pending, runs, jobs, most_lateness_ms)
    for _ in track(ended, "Recording", len(pending), auto_refresh=False, console=Console(stderr=True)):
        pass
    if failed := recorder.pending(wanted, runs, retry=True):
        print(f"{len(failed)} of {len(wanted)} runs failed: see {runs / failed[0].name}", file=sys.stderr)
        raise typer.Exit(1)


@app.command()
def export(runs: Runs, out: Annotated[Path, typer.Argument(help="The .jsonl.gz file to write.")]) -> None:
    """Meter the recorded runs into labelled flows, and list the visits that failed."""
    from lab.export import export_flows

    print(export_flows(runs, out))


@app.command()
def columns(runs: Runs, out: Annotated[Path, typer.Argument(help="The .csv.gz file to write.")]) -> None:
    """Meter the recorded runs into labelled DoHLyzer rows."""
    from lab.columns import export_columns

    print(export_columns(runs, out))


@app.command()
def captures(runs: Runs, out: Annotated[Path, typer.Argument(help="The folder to write.")]) -> None:
    """Keep the recorded runs as small captures, with their labels and a table of what each holds."""
    from lab.captures import export_captures

    print(export_captures(runs, out))


@app.command()
def demo(out: Annotated[Path, typer.Argument(help="The .pcap.gz file to write.")]) -> None:
    """Record the capture that `dohwatch demo` scans."""
    from lab.demo import record_demo

    _need_root()
    record_demo(out)


try:
    app()
except InputError as error:
    print(f"lab: {error}", file=sys.stderr)
    sys.exit(2)
