"""`dohwatch trainer`."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dohwatch.cli.federating import Delta, Epsilon, a_number
from dohwatch.cli.labelled import require
from dohwatch.cli.options import DEFAULT_MODEL, CredentialsFolder, Logs, Model
from dohwatch.runtime.logs import LogFormat
from dohwatch.runtime.security.roles import Role
from dohwatch_models.federated.plan import DEFAULT_DELTA, MOST_NOISE


def trainer(
    edge: Annotated[
        str, Option(envvar="DOHWATCH_EDGE", metavar="HOST:PORT", help="The one edge to report to.")
    ],
    epsilon: Epsilon,
    data: Annotated[
        list[str] | None,
        Argument(metavar="DATA", help="Labelled flows or DoHLyzer CSV, in place of the agent's flows."),
    ] = None,
    state: Annotated[
        Path | None,
        Option(
            envvar="DOHWATCH_STATE",
            metavar="DIR",
            show_default="~/.local/state/dohwatch",
            help="The agent's. It holds the flows and the ledger.",
        ),
    ] = None,
    delta: Delta = DEFAULT_DELTA,
    noise: Annotated[
        float | None,
        Option(
            envvar="DOHWATCH_NOISE",
            min=0.1,
            max=MOST_NOISE,
            callback=a_number,
            show_default="what spends the budget in this federation",
            help="The multiplier. More keeps budget for later.",
        ),
    ] = None,
    model: Model = DEFAULT_MODEL,
    credentials: CredentialsFolder = None,
    log_format: Logs = LogFormat.TEXT,
) -> None:
    """Join a federation as a terminal, and train on this machine's flows within a privacy budget."""
    require("trainer", "torch", "opacus")
    import asyncio

    from dohwatch.datasets.federated import read_data
    from dohwatch.federation.flow_store.store import FOLDER
    from dohwatch.federation.sources import STORE_REFRESH_S, STORE_SENSITIVITY, Refreshed, from_store
    from dohwatch.runtime.process import background, serve
    from dohwatch.runtime.security.credentials import load_credentials
    from dohwatch.runtime.security.rpc import Dialer
    from dohwatch.runtime.state import claimed, default_folder
    from dohwatch_models import bundle
    from dohwatch_models.federated.ledger import Budget

    budget, dialer = Budget(epsilon, delta), Dialer(Role.EDGE, load_credentials(credentials, Role.TERMINAL))
    address, folder = dialer.address(edge), state or default_folder()
    if data:
        given = read_data(data)
        source = Refreshed(lambda: given, bundle.load(model))
    else:
        read = partial(from_store, folder / FOLDER, private=math.isfinite(epsilon))
        source = Refreshed(read, bundle.load(model), STORE_REFRESH_S)

    @asynccontextmanager
    async def running() -> AsyncIterator[str]:
        from dohwatch.federation.trainer import Terminal, TerminalSettings

        sensitivity = 1 if data else STORE_SENSITIVITY
        terminal = Terminal(
            TerminalSettings(address, dialer, model, folder, budget, noise, sensitivity), source
        )

        async def train() -> None:
            await terminal.run()
            await asyncio.Event().wait()  # if it ended, its supervisor would start it again and again

        async with background(train()):
            yield address

    with claimed(folder, "trainer"):
        serve("trainer", running, log_format)
