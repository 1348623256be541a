"""`dohwatch label`: an operator's corrections to the labels of the connections that an agent keeps."""

import re
from collections import Counter
from enum import StrEnum
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option, Typer

from dohwatch.cli.adapt import AFTER_TRAINING
from dohwatch.cli.options import FindingsState
from dohwatch.runtime.text import printable
from dohwatch_common.errors import InputError

if TYPE_CHECKING:
    from dohwatch.federation.flow_store.store import Correction

label = Typer(help="See and correct the labels of the flows that an agent keeps.", no_args_is_help=True)


class Choice(StrEnum):
    OTHER = "other"
    DNS = "dns"
    TUNNEL = "tunnel"
    UNKNOWN = "unknown"


@label.command("set")
def set_(
    what: Annotated[Choice, Argument(metavar="LABEL", help="other, dns, tunnel, or unknown for no label.")],
    state: FindingsState = None,
    client_ip: Annotated[str | None, Option(metavar="ADDRESS", help="The client's address.")] = None,
    server_ip: Annotated[str | None, Option(metavar="ADDRESS", help="The server's address.")] = None,
    server_port: Annotated[int | None, Option(min=0, max=65535, help="The server's port.")] = None,
    sni: Annotated[str | None, Option(metavar="NAME", help="The server's exact name.")] = None,
    community_id: Annotated[str | None, Option(metavar="ID", help="One connection, as in a finding.")] = None,
) -> None:
    """Label the connections that match all the options given: those kept, and those to come."""
    from dohwatch.federation.flow_store import store
    from dohwatch.federation.flow_store.recorder import plain_name
    from dohwatch_models.examples import Label

    # An empty value, as from an unset shell variable, would widen the correction instead of narrowing it.
    if sni is not None and not re.fullmatch(r"[^\s*/:]*[^\s*/:.]\.?", printable(sni)):
        raise InputError(f"--sni takes one exact name, not {sni!r}")
    if community_id is not None and not re.fullmatch(r"1:[A-Za-z0-9+/]{27}=", community_id):
        raise InputError(f"{community_id!r} is not a Community ID")
    name = plain_name(sni and printable(sni))
    ends = store.Ends(_address(client_ip), _address(server_ip), server_port, name, community_id)
    if ends == store.Ends():
        raise InputError(
            "say which connections: --client-ip, --server-ip, --server-port, --sni or --community-id"
        )
    chosen = None if what is Choice.UNKNOWN else cast(Label, what.value)
    folder = _agent_folder(state)
    store.create(folder / store.FOLDER)
    made = store.correct(folder / store.FOLDER, chosen, ends)
    print(_line(made, _counts(folder)))
    print(f"No alert changes now; `dohwatch findings mark` stops a finding's alerts. {AFTER_TRAINING}")


@label.command()
def remove(
    number: Annotated[int, Argument(min=1, max=1 << 62, help="As `dohwatch label list` shows it.")],
    state: FindingsState = None,
) -> None:
    """Withdraw a correction."""
    from dohwatch.federation.flow_store import store

    folder = _agent_folder(state) / store.FOLDER
    if not (folder / store.FILE).exists():
        raise InputError(f"there is no correction {number}")
    store.withdraw(folder, number)


@label.command("list")
def list_(state: FindingsState = None) -> None:
    """Count the kept connections by what labels them, and list the corrections."""
    from dohwatch.federation.flow_store import labels, store

    folder = _agent_folder(state)
    flows, corrected = folder / store.FOLDER, _counts(folder)
    has_store = (flows / store.FILE).exists()
    if counts := labels.tally(flows) if has_store else Counter[str]():
        print(f"{counts.total():9,}  connections kept")
    for basis, count in counts.most_common():
        print(f"{count:9,}  {basis}")
    print(f"{corrected.total():9,}  for `train --from` to learn, {corrected[None]:,} of them by marks")
    for correction in store.corrections(flows) if has_store else ():
        print(_line(correction, corrected))


def _agent_folder(state: Path | None) -> Path:
    from dohwatch.federation.flow_store import store
    from dohwatch.monitor.store import FILE
    from dohwatch.runtime.state import existing_folder

    folder = existing_folder(state)
    if not ((folder / FILE).exists() or (folder / store.FOLDER / store.FILE).exists()):
        raise InputError(f"{folder} holds no connections: start the agent with --interface or --keep-flows")
    return folder


def _counts(folder: Path) -> Counter[int | None]:
    """The connections that each correction labels, and under None those that marks do."""
    from dohwatch.federation.flow_store.corrected import corrected_in

    return Counter(each.correction for each in corrected_in(folder))


def _address(text: str | None) -> str | None:
    """In the meter's spelling."""
    from dohwatch_flows.addresses import address_text, packed

    try:
        return None if text is None else address_text(packed(str(ip_address(text))))
    except (ValueError, OSError):
        raise InputError(f"{text!r} is not an IP address") from None


def _line(correction: "Correction", counts: Counter[int | None]) -> str:
    picks = ", ".join(
        f"{end} {value}" for end, value in correction.ends._asdict().items() if value is not None
    )
    return printable(
        f"correction {correction.number}: {correction.label or Choice.UNKNOWN} for {picks} "
        f"(connections: {max(correction.connections, counts[correction.number]):,})"
    )
