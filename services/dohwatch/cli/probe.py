"""`dohwatch probe`: ask suspected servers a real DNS query."""

from os.path import isfile
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dohwatch.cli.output import notice
from dohwatch.runtime.text import printable
from dohwatch_common.errors import InputError

if TYPE_CHECKING:
    from dohwatch.probe.servers import Server


def probe(
    servers: Annotated[
        list[str] | None,
        Argument(metavar="HOST[:PORT]", help="Servers to ask, also as URLs.", show_default=False),
    ] = None,
    source: Annotated[
        str | None,
        Option("--from", metavar="FILE", help="A scan's JSONL or CSV, or a list of servers; - for stdin."),
    ] = None,
    tunnels: Annotated[
        bool, Option("--tunnels", help="Also ask suspected tunnels' servers, whose operators may notice.")
    ] = False,
    rate: Annotated[float, Option(min=0.01, max=1000, help="Queries a second, at most.")] = 10,
    timeout: Annotated[float, Option(min=0.01, max=600, help="Seconds to wait for each answer.")] = 5,
) -> None:
    """Ask servers a real DNS query, and print those that answer as a --resolvers list."""
    import asyncio
    import math

    if math.isnan(rate + timeout):
        raise InputError("--rate and --timeout take numbers")
    chosen = _choose(servers or [], source, tunnels)
    print(
        "# Servers that answered a DNS query from `dohwatch probe`. Give this file to --resolvers.",
        flush=True,
    )
    proven = asyncio.run(_ask(chosen, rate, timeout))
    notice(f"{proven:,} of {len(chosen):,} answered" if chosen else "there is no server to probe")
    if proven < len(chosen):
        notice(
            "silence proves nothing: a private resolver may use a secret path, or answer only its own clients"
        )


def _choose(named: list[str], source: str | None, tunnels: bool) -> "list[Server]":
    from dohwatch.probe.inputs import named_servers, read_servers
    from dohwatch_common.text.lines import quoted

    if not named and source is None:
        raise InputError("name the servers to ask, or give a scan's output with --from")
    chosen = []
    for text in named:
        if isfile(text):  # noqa: PTH113 - Path.is_file raises on a long URL
            raise InputError(
                f"{quoted(text)} is a file: give a scan's output with --from, or add a port if it is a server"
            )
        try:
            chosen += named_servers(text)
        except ValueError as error:
            raise InputError(f"{quoted(text)} {error}") from None
    if source is not None:
        selection = read_servers(source, tunnels=tunnels)
        chosen += selection.servers
        for server in selection.tunnels:
            notice(f"{server}: not asked, since it may be a tunnel's server; --tunnels asks it")
        if selection.unusable:
            notice(f"rows passed over since their proxy target is no HOST:PORT: {selection.unusable:,}")
    return list(dict.fromkeys(chosen))


async def _ask(servers: "list[Server]", rate: float, timeout: float) -> int:  # noqa: ASYNC109
    import logging

    from dohwatch.probe.prober import Prober
    from dohwatch.probe.servers import Proof

    logging.getLogger("quic").setLevel(logging.CRITICAL)  # it would print a server's own words, unescaped
    proven = 0
    async for outcome in Prober(rate=rate, timeout=timeout).probe_all(servers):
        if isinstance(outcome, Proof):
            proven += 1
            print(printable(outcome.list_line()), flush=True)
        else:
            notice(f"{outcome.server}: not proven. {'; '.join(outcome.causes)}")
    return proven
