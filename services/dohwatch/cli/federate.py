"""`dohwatch federate`."""

import math
from contextlib import ExitStack
from enum import StrEnum
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Argument, Option

from dohwatch.cli.federating import Delta, Epsilon, RoundOptions
from dohwatch.cli.groups import grouped
from dohwatch.cli.labelled import Seed, require
from dohwatch.cli.options import DEFAULT_MODEL, State
from dohwatch.cli.output import long_progress, notice
from dohwatch_common.errors import InputError
from dohwatch_models.federated.plan import DEFAULT_DELTA, MOST_SECONDS, Network

MOST_TERMINALS = 256  # each is a process


class Shares(StrEnum):
    IID = "iid"
    SKEWED = "skewed"


@grouped
def federate(
    *,
    data: Annotated[
        list[str], Argument(metavar="DATA", help="Labelled flows as JSONL, or labelled DoHLyzer CSV.")
    ],
    out: Annotated[
        Path, Option(envvar="DOHWATCH_OUT", metavar="DIR", help="Where to write the bundle and report.json.")
    ],
    terminals: Annotated[
        int, Option(envvar="DOHWATCH_TERMINALS", min=1, max=MOST_TERMINALS, help="How many share the data.")
    ] = 12,
    edges: Annotated[
        int, Option(envvar="DOHWATCH_EDGES", min=1, max=MOST_TERMINALS, help="How many share the terminals.")
    ] = 3,
    epsilon: Epsilon = 3.0,
    delta: Delta = DEFAULT_DELTA,
    split: Annotated[
        str | None,
        Option(
            envvar="DOHWATCH_SPLIT",
            metavar="T,E,C",
            help="Shares of epsilon for terminals, edges and cloud, such as 0.8,0.1,0.1.",
        ),
    ] = None,
    shares: Annotated[
        Shares, Option(envvar="DOHWATCH_SHARES", help="Whether each terminal gets the same mix of classes.")
    ] = Shares.IID,
    model: Annotated[
        str | None,
        Option(
            envvar="DOHWATCH_MODEL",
            metavar="M",
            show_default=f"{DEFAULT_MODEL}; for CSV, an untrained network",
            help="The public bundle to start from.",
        ),
    ] = None,
    network: Annotated[
        Network | None,
        Option(
            envvar="DOHWATCH_NETWORK",
            show_default="fourier, or that of --state",
            help="Which untrained network.",
        ),
    ] = None,
    state: State = None,
    new_budget: Annotated[
        bool,
        Option(
            "--new-budget",
            envvar="DOHWATCH_NEW_BUDGET",
            help="Spend --epsilon anew on connections that earlier runs used. The budgets add up.",
        ),
    ] = False,
    seed: Seed = 0,
    training: RoundOptions,
) -> None:
    """Run a whole federation on this machine, and write its model as a bundle."""
    require("federate", "torch", "opacus")
    from dohwatch.datasets.federated import read_data
    from dohwatch.federation.shares import deal
    from dohwatch_models import manifest
    from dohwatch_models.federated.ledger import Budget

    if edges > terminals:
        raise InputError(f"--edges is {edges} and --terminals is {terminals}; each edge needs a terminal")
    budget, parts = Budget(epsilon, delta), split and _shares(split, epsilon, training)
    manifest.check_target(out)
    labelled = read_data(data)
    if network not in (None, Network.TCN) and (model or not labelled.columns):
        raise InputError(f"--network {network} is for DoHLyzer CSV, without --model")
    connections = len(set(labelled.connection.tolist()))
    notice(f"dealing {connections:,} connections, in {len(labelled):,} rows, to {terminals} terminals")

    from dohwatch.cloud import local
    from dohwatch.cloud.budgeting import FEW_CONNECTIONS
    from dohwatch.federation.publisher import LATEST
    from dohwatch.federation.runs import RunLog, log_folder
    from dohwatch.runtime.state import claimed
    from dohwatch_models.training.federated.networks import write_untrained

    if math.isinf(epsilon):
        notice("with --epsilon inf no noise is added, and nothing is protected")
    elif connections < FEW_CONNECTIONS:
        notice("with so few, the noise will drown most of what they teach")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="dohwatch-")))
        stack.enter_context(claimed(state, "federate"))
        runs = RunLog(log_folder(state), state or scratch, new_budget=new_budget)
        start: str | Path = model or DEFAULT_MODEL
        if labelled.columns and not model:
            start = scratch / "untrained"
            if state and not network and (state / LATEST / manifest.FILE).exists():
                manifest.write(start, *manifest.read(state / LATEST))
            else:
                write_untrained(start, labelled.columns, network or Network.FOURIER, seed)
        # Nobody is late on one machine, only slow.
        settings = training.settings(start, state or scratch, edges, patience_s=MOST_SECONDS)
        federation = local.Federation(settings, terminals, budget)
        owner = deal(labelled, terminals, skewed=shares == Shares.SKEWED, seed=seed)
        federation = federation.split(parts) if parts else federation
        progress = partial(long_progress, "Federating", training.rounds, "round")
        _summarise(local.run(federation, labelled, owner, runs, out, progress), labelled.unnamed)
    notice(f"wrote the bundle and {local.REPORT_FILE}; use it with --model {out.absolute()}")


def _shares(text: str, epsilon: float, training: RoundOptions) -> list[float]:
    try:
        shares = [float(part) for part in text.split(",")]
    except ValueError:
        shares = []
    if len(shares) != 3 or not math.isclose(sum(shares), 1) or min(shares) < 0 or not shares[0]:
        raise InputError("--split is three shares that add up to 1, the terminals' first: 0.8,0.1,0.1")
    if math.isinf(epsilon) or training.edge_noise or training.cloud_noise:
        raise InputError("--split sets the edges' and the cloud's noise from a finite --epsilon")
    return shares


def _summarise(report: dict[str, Any], unnamed: int) -> None:
    if report["epsilon"] is not None:
        notice(
            f"no terminal spent more than epsilon {report['epsilon']:.3f} at delta {report['delta']:g}: "
            f"{report['steps']} steps at noise {report['noise']:g}, protecting {report['protects']}"
        )
        pair, lifetime = (
            math.inf if report[name] is None else report[name]
            for name in ("pair_epsilon", "lifetime_epsilon")
        )
        notice(f"a connection that shares such a record, or is split over two, has epsilon {pair:.3f}")
        if unnamed:
            notice(
                f"{unnamed:,} rows name no connection, so each is a record, even if they are slices of one"
            )
        if lifetime > report["epsilon"]:
            notice(f"with their earlier budgets, these connections have spent epsilon {lifetime:.3f}")
    if earlier := [math.inf if each is None else each for each in report["earlier_epsilons"]]:
        notice(f"flows that also went into --model have up to epsilon {sum(earlier):.3f} more than that")
    if not (gate := report["gate"]):
        return
    for question, found in gate["validation"].items():
        notice(
            f"validation, {question}: {found['recall']:.1%} found, {found['false_alarms']:.1%} false alarms"
        )
    if gate["objection"]:
        notice("nothing passed the gate, so the bundle is the one before; see --validation and --tolerance")
    elif gate["stride"] < 1:
        notice(f"only {gate['stride']:.0%} of the change passed the gate; see --validation and --tolerance")
