"""`dohwatch credentials`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dohwatch.cli.output import notice
from dohwatch_flows.errors import InputError


def credentials(
    folder: Annotated[Path, Argument(metavar="DIR", help="Gets a folder for each service and caller.")],
    host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A name or address by which people reach the agent. Repeat for more."),
    ] = None,
    terminal: Annotated[
        list[str] | None, Option(metavar="NAME", help="Also issue DIR/terminals/NAME. Repeat for more.")
    ] = None,
    edge: Annotated[
        list[str] | None, Option(metavar="NAME", help="Also issue DIR/edges/NAME. Repeat for more.")
    ] = None,
    kubernetes: Annotated[
        bool, Option("--kubernetes", help="Write them as Secrets too, for a pipe into `kubectl apply -f -`.")
    ] = False,
) -> None:
    """Create the certificates, keys and passwords that services need off loopback. Safe to run again."""
    from dohwatch.security.issuing import issue, kubernetes_secrets

    if kubernetes and sys.stdout.isatty():
        raise InputError("--kubernetes writes private keys: pipe it into `kubectl apply -f -`")
    written = issue(folder, hosts=host or (), terminals=terminal or (), edges=edge or ())
    changed = sorted({str(path.parent.relative_to(folder)) for path in written})
    notice(f"{folder}: wrote to {', '.join(changed)}" if changed else f"{folder}: all is up to date")
    if kubernetes:
        print(json.dumps(kubernetes_secrets(folder)))
