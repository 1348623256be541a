"""A whole federation on one machine: this process is the cloud, and each edge and terminal is another."""

import asyncio
import json
import logging
import math
import signal
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from dohwatch.cloud import members
from dohwatch.cloud.budgeting import Account, booked, terminal_folder
from dohwatch.cloud.members import Member
from dohwatch.cloud.server import serving_cloud
from dohwatch.federation.checkpoint import Checkpoint
from dohwatch.federation.coordinator import CloudSettings, Coordinator, starting_bundle
from dohwatch.federation.publisher import FOREIGN
from dohwatch.federation.runs import RunLog
from dohwatch.federation.trainer import TerminalSettings
from dohwatch.runtime import process
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import Dialer
from dohwatch_common.errors import InputError
from dohwatch_models import bundle, manifest
from dohwatch_models.features import Ints
from dohwatch_models.federated.ledger import Budget
from dohwatch_models.federated.records import Labelled, Records
from dohwatch_models.federated.trainable import Trainable
from dohwatch_models.training.federated import accounting

REPORT_FILE = "report.json"
REPORT_FORMAT = 1
_EPSILONS = "epsilons"  # in a manifest: of each run that went into the bundle, null for no privacy

log = logging.getLogger(__name__)

Advance = Callable[[int], object]


@dataclass(frozen=True)
class Federation:
    cloud: CloudSettings
    terminals: int
    budget: Budget  # of each terminal

    def split(self, shares: Sequence[float]) -> "Federation":
        """The paper's equation 15: the edges and the cloud add the noise that their shares of ε would buy."""
        plan, own = self.cloud.plan, self.budget
        terminal, *above = (replace(own, epsilon=own.epsilon * share) if share else None for share in shares)
        assert terminal is not None
        edge, cloud = (
            accounting.noise_for(part, plan.sample_rate, plan.rounds) if part else 0.0 for part in above
        )
        settings = replace(self.cloud, plan=msgspec.structs.replace(plan, edge_noise=edge), noise=cloud)
        return replace(self, cloud=settings, budget=terminal)


def run(
    federation: Federation,
    data: Labelled,
    owner: Ints,
    runs: RunLog,
    out: Path,
    progress: Callable[[], AbstractContextManager[Advance]],
) -> dict[str, Any]:
    """`owner` is the terminal of each row. Writes the bundle and its report, and returns the report."""
    cloud, budget = replace(federation.cloud, model=starting_bundle(federation.cloud)), federation.budget
    model, trainable = bundle.load(cloud.model), Trainable.open(cloud.model, cloud.plan.layers)
    saved, terminals = Checkpoint.read(cloud.state, trainable), federation.terminals
    done = saved.rounds if saved else 0
    with booked(runs, data, cloud.state, terminals, budget, cloud.plan, done) as account:
        rows = account.rows
        held = [Records.of(data.take(rows[owner[rows] == at]), model, trainable) for at in range(terminals)]
        if not any(map(len, held)):
            raise InputError("no flow has the two records that a model needs")
        coordinator = _train(cloud, account, held, progress)

    report = _report(federation, coordinator, account, data.unit)
    # What went into the start was paid for then, perhaps on another machine.
    report["earlier_epsilons"] = earlier = trainable.manifest.training.get(_EPSILONS, [])
    described, contents = manifest.read(coordinator.publisher.in_force)
    training = described.training | {_EPSILONS: [*earlier, report["epsilon"]] if report["steps"] else earlier}
    manifest.write(
        out, msgspec.structs.replace(described, name=out.resolve().name, training=training), contents
    )
    (out / REPORT_FILE).write_text(json.dumps(report, indent=2) + "\n")
    return report


def _train(
    cloud: CloudSettings,
    account: Account,
    held: Sequence[Records],
    progress: Callable[[], AbstractContextManager[Advance]],
) -> Coordinator:
    done: list[Coordinator] = []

    async def lead() -> None:
        async with serving_cloud(cloud) as (address, coordinator):
            if coordinator.publisher.weights_in_force() is None:
                raise InputError(f"{cloud.state}: {FOREIGN}")
            if coordinator.rounds >= cloud.plan.rounds > 0:
                log.warning("%s has done its rounds, so DATA is not used; raise --rounds", cloud.state)
            with stack, progress() as advance:  # they end before the cloud, or would report its absence
                for edge in edges:
                    edge.join(address)
                addresses = [str(await edge.reply()) for edge in edges]
                for number, terminal in enumerate(terminals):
                    terminal.join(addresses[number % len(edges)])
                await until_done(coordinator, [*edges, *terminals], advance)
            done.append(coordinator)

    with ExitStack() as stack:
        edges, terminals = [], []
        for number in range(cloud.edges):
            count = len(range(number, len(held), cloud.edges))
            edges.append(stack.enter_context(Member(members.edge(f"edge-{number + 1}", count))))
        for number, records in enumerate(held):
            folder = terminal_folder(cloud.state, number)
            own = TerminalSettings("", Dialer(Role.EDGE), cloud.model, folder, account.budget, account.noise)
            terminals.append(stack.enter_context(Member(members.terminal(own, records))))
        _run_unless_terminated(lead)
    return done[0]


def _run_unless_terminated(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """SIGTERM cancels the work, and takes effect once that has wound up.

    Raised in the middle of the loop, an exit would cancel gRPC's handlers, each with a traceback.
    """
    before = signal.getsignal(signal.SIGTERM)

    async def cancellable() -> None:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task is not None
        signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
        try:
            await work()
        finally:
            signal.signal(signal.SIGTERM, before)

    try:
        process.run(cancellable, "cloud")
    except asyncio.CancelledError:
        signal.raise_signal(signal.SIGTERM)
        raise


async def until_done(coordinator: Coordinator, others: Sequence[Member], advance: Advance) -> None:
    """To the last round, or to the first that some terminal cannot pay for."""
    tasks = [asyncio.ensure_future(work) for work in (coordinator.run(advance), *map(Member.reply, others))]
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in ended:
        task.result()
    await coordinator.publish()


def _report(federation: Federation, coordinator: Coordinator, account: Account, unit: str) -> dict[str, Any]:
    """Nothing in it comes from the terminals' flows, but through the private updates."""
    cloud, delta, ruling = federation.cloud, federation.budget.delta, coordinator.ruling
    history = account.most_spent()
    epsilon = accounting.epsilon_of(history, delta)
    epsilons = {
        "epsilon": epsilon,
        "pair_epsilon": accounting.pair_epsilon_of(history, delta),
        "lifetime_epsilon": accounting.epsilon_of(account.most_spent(lifetime=True), delta),
    }
    return {
        "format": REPORT_FORMAT,
        **{name: value if math.isfinite(value) else None for name, value in epsilons.items()},
        "delta": delta,
        "noise": min((entry.noise for entry in history), default=account.noise),
        "sample_rate": max((entry.sample_rate for entry in history), default=cloud.plan.sample_rate),
        "steps": sum(entry.steps for entry in history),
        "ledger": msgspec.to_builtins(history),
        "protects": unit if math.isfinite(epsilon) else "nothing",
        "terminals": federation.terminals,
        "edges": cloud.edges,
        "rounds": coordinator.rounds,
        "aggregator": cloud.plan.edge_rule,
        "cloud_aggregator": coordinator.rule,
        "edge_noise": cloud.plan.edge_noise,
        "cloud_noise": cloud.noise,
        "gate": ruling
        and {
            "stride": ruling.step_fraction,
            "dead_zone": ruling.dead_zone,
            "objection": ruling.objection,
            "validation": {question: found._asdict() for question, found in ruling.figures.items()},
        },
    }
