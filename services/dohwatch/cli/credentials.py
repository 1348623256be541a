"""`dohwatch credentials`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dohwatch.cli.output import notice
from dohwatch.runtime.security.roles import AUTHORITY, AUTHORITY_FOLDER, Role
from dohwatch_common.errors import InputError

# Applied on the client, a Secret would get a second copy of its keys in an annotation.
_APPLY = "kubectl apply --server-side -f -"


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
    replace: Annotated[
        bool, Option("--replace", help="After a leak: make the authority and every key and password anew.")
    ] = False,
    kubernetes: Annotated[
        bool, Option("--kubernetes", help=f"Write them as Secrets too, for a pipe into `{_APPLY}`.")
    ] = False,
    image: Annotated[
        str | None,
        Option(
            metavar="NAME",
            show_default="dohwatch:VERSION",
            help="With --kubernetes: the image of the Jobs that take credentials to nodes.",
        ),
    ] = None,
) -> None:
    """Create the certificates, keys and passwords that services need off loopback. Safe to run again."""
    from importlib.metadata import version

    from dohwatch.runtime.security.issuing import issue, named_folders
    from dohwatch.runtime.security.kubernetes import kubernetes_objects

    if kubernetes and sys.stdout.isatty():
        raise InputError(f"--kubernetes writes private keys: pipe it into `{_APPLY}`")
    authority = folder / AUTHORITY_FOLDER / AUTHORITY
    existed = authority.exists()
    written = issue(folder, hosts=host or (), terminals=terminal or (), edges=edge or (), replace=replace)
    changed = sorted({str(path.parent.relative_to(folder)) for path in written})
    notice(f"{folder}: wrote to {', '.join(changed)}" if changed else f"{folder}: all is up to date")
    if replace:
        notice("the old ones open each service until it has its new folder and is restarted")
    elif existed and authority in written:
        notice(f"{AUTHORITY} now covers other names; give browsers, callers and Prometheus the new one")
    if kubernetes:
        if not named_folders(folder, Role.TERMINAL):
            notice("no agent will start yet: give --terminal NODE for each node that runs one")
        print(json.dumps(kubernetes_objects(folder, image or f"dohwatch:{version('dohwatch')}")))
