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
import numpy as np

from dohwatch.cloud import members
from dohwatch.cloud.members import Member
from dohwatch.cloud.server import serving_cloud
from dohwatch.federation.coordinator import CloudSettings, Coordinator, starting_bundle
from dohwatch.federation.publisher import FOREIGN
from dohwatch.federation.trainer import TerminalSettings
from dohwatch.runtime import process
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import Dialer
from dohwatch_common.errors import InputError
from dohwatch_models import bundle, manifest
from dohwatch_models.features import Ints
from dohwatch_models.federated.ledger import Budget, Ledger, Spending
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

    def folder_of(self, terminal: int) -> Path:
        return self.cloud.state / f"terminal-{terminal + 1}"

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
    out: Path,
    progress: Callable[[], AbstractContextManager[Advance]],
) -> dict[str, Any]:
    """`owner` is the terminal of each row. Writes the bundle and its report, and returns the report."""
    cloud, budget = replace(federation.cloud, model=starting_bundle(federation.cloud)), federation.budget
    model, trainable = bundle.load(cloud.model), Trainable.open(cloud.model, cloud.plan.layers)
    held = [
        Records.of(data.take(np.flatnonzero(owner == number)), model, trainable)
        for number in range(federation.terminals)
    ]
    if not any(map(len, held)):
        raise InputError("no flow has the two records that a model needs")
    noise = accounting.noise_for(budget, cloud.plan.sample_rate, cloud.plan.rounds)
    if math.isinf(noise):
        raise InputError(f"epsilon {budget.epsilon:g} cannot pay for {cloud.plan.rounds} rounds")
    if (spent := _most_spent(federation)[0]) > budget.epsilon:
        raise InputError(f"{cloud.state} has spent epsilon {spent:.3f} already, more than {budget.epsilon:g}")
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
            count = len(range(number, federation.terminals, cloud.edges))
            edges.append(stack.enter_context(Member(members.edge(f"edge-{number + 1}", count))))
        for number, records in enumerate(held):
            own = TerminalSettings(
                "", Dialer(Role.EDGE), cloud.model, federation.folder_of(number), budget, noise
            )
            terminals.append(stack.enter_context(Member(members.terminal(own, records))))
        _run_unless_terminated(lead)

    report = _report(federation, done[0], noise, data.unit)
    # What went into the start was paid for then. On the same flows, the two add up.
    report["earlier_epsilons"] = earlier = trainable.manifest.training.get(_EPSILONS, [])
    described, contents = manifest.read(done[0].publisher.in_force)
    training = described.training | {_EPSILONS: [*earlier, report["epsilon"]] if report["steps"] else earlier}
    manifest.write(
        out, msgspec.structs.replace(described, name=out.resolve().name, training=training), contents
    )
    (out / REPORT_FILE).write_text(json.dumps(report, indent=2) + "\n")
    return report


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


def _most_spent(federation: Federation) -> tuple[float, Sequence[Spending]]:
    histories = {tuple(Ledger(federation.folder_of(at)).history) for at in range(federation.terminals)}
    costs = ((accounting.epsilon_of(history, federation.budget.delta), history) for history in histories)
    return max(costs, key=lambda cost: cost[0])


def _report(federation: Federation, coordinator: Coordinator, noise: float, unit: str) -> dict[str, Any]:
    """Nothing in it comes from the terminals' flows, but through the private updates."""
    cloud, delta, ruling = federation.cloud, federation.budget.delta, coordinator.ruling
    epsilon, history = _most_spent(federation)
    return {
        "format": REPORT_FORMAT,
        "epsilon": epsilon if math.isfinite(epsilon) else None,
        "delta": delta,
        "noise": min((entry.noise for entry in history), default=noise),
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
            "objection": ruling.objection,
            "validation": {question: found._asdict() for question, found in ruling.figures.items()},
        },
    }
