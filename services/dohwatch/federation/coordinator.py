"""Leads the rounds: gathers the edges' updates, steps, checkpoints, and now and then publishes."""

import asyncio
import logging
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import grpc
import msgspec
from prometheus_client import CollectorRegistry, Counter

from dohwatch.federation.checkpoint import Checkpoint
from dohwatch.federation.migrations import copy_start_from_releases
from dohwatch.federation.publisher import FOREIGN, Publisher, Ruling
from dohwatch.federation.tier import Tier, new_round
from dohwatch.runtime.security.roles import Role
from dohwatch_models import bundle, manifest
from dohwatch_models.federated.adam import Adam
from dohwatch_models.federated.aggregators import Aggregator, cloud_rule_for
from dohwatch_models.federated.plan import DEFAULT_TOLERANCE, Plan, Rule
from dohwatch_models.federated.trainable import Trainable
from dohwatch_models.federated.update_rule import UpdateRule

_START = "start"  # within the state: a copy of the shipped bundle that the rounds began from
_RECHECK_S = 1.0
_ROUND_SUFFIX = re.compile(r"-r\d+$")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CloudSettings:
    model: str | Path
    state: Path
    plan: Plan
    edges: int = 1
    rule: Rule | None = None  # by default, the one that goes with the edges'
    noise: float = 0.0
    learning_rate: float | None = None
    validation: Path | None = None
    tolerance: float = DEFAULT_TOLERANCE
    publish_every: int | None = None  # rounds; by default, at the end only
    interval_s: float = 0.0


def starting_bundle(settings: CloudSettings) -> str | Path:
    """`model`, unless that names a shipped bundle which an upgrade has replaced since the rounds began."""
    model, layers, kept = settings.model, settings.plan.layers, settings.state / _START
    if (place := bundle.locate(model)).parent != bundle.SHIPPED:
        return model
    family, shipped = Checkpoint.family_in(settings.state), manifest.read(place)
    if family is None or Trainable(*shipped, layers).family == family:
        manifest.write(kept, *shipped)
        return model

    def is_start(folder: Path) -> bool:
        if not (folder / manifest.FILE).exists():
            return False
        earlier = Trainable.open(folder, layers)
        return earlier.family == family and _ROUND_SUFFIX.sub("", earlier.manifest.name) == model

    if not is_start(kept):
        copy_start_from_releases(settings.state, kept, is_start)
    return kept if is_start(kept) else model


class Coordinator:
    def __init__(self, settings: CloudSettings, server: grpc.aio.Server, registry: CollectorRegistry) -> None:
        self._settings = settings
        if (model := starting_bundle(settings)) == settings.state / _START:
            log.warning("going on with the model from before an upgrade; trainers need a copy of %s", model)
        self._start = start = Trainable.open(model, settings.plan.layers)
        self._model = model
        saved = Checkpoint.read(settings.state, start)
        self.publisher = Publisher(settings.state, model, start, settings.validation, settings.tolerance)
        saved = saved or Checkpoint.of(start.family, 0, 0, "", Adam.at(start.weights))
        self.rounds, self._judged, self._release = saved.rounds, saved.judged, saved.release
        self._optimiser = saved.optimiser
        self._trained = ""  # the last release that was found to be of this family
        self.ruling: Ruling | None = None
        self.rule = settings.rule or cloud_rule_for(settings.plan.edge_rule)
        self._tier = Tier(server, Role.EDGE, settings.edges, registry)
        self._bundles = Counter(
            "dohwatch_federation_bundles", "Bundles put before the gate", ["outcome"], registry=registry
        )

    async def run(self, advance: Callable[[int], object] = lambda _: None) -> None:
        """Returns after the last round."""
        settings, aggregate = self._settings, Aggregator()
        rule = await asyncio.to_thread(
            UpdateRule, bundle.load(self._model), self._start, settings.plan, settings.learning_rate
        )
        plan = rule.plan
        if self.rounds:
            log.warning("resuming after round %d of %d", self.rounds, plan.rounds)
            advance(self.rounds)
        await self._publish_if_due()
        while self.rounds < plan.rounds:
            began = time.monotonic()
            await self._while_foreign()
            self._follow_operator()
            opened = new_round(self.rounds + 1, self._start.family, self._optimiser.weights, plan)
            # An edge may itself wait that long for a terminal.
            if (updates := await self._tier.gather(opened, 2 * plan.patience_s)) is None:
                continue
            gradient = aggregate(updates, self.rule, settings.noise)
            self._tier.left_out.inc(len(aggregate.left_out))
            self._optimiser = rule.step(self._optimiser, opened.number, gradient, self._tier.terminals)
            self.rounds = opened.number
            await asyncio.to_thread(self._save)
            advance(1)
            await self._publish_if_due()
            if self.rounds < plan.rounds:
                await asyncio.sleep(began + settings.interval_s - time.monotonic())
        log.info("all %d rounds are done", plan.rounds)

    async def _while_foreign(self) -> None:
        """Terminals must not pay for rounds of which nothing could be published."""
        while (release := self.publisher.release) != self._trained:
            if self.publisher.weights_in_force() is not None:
                self._trained = release
                return
            log.warning("training waits: %s; `dohwatch rollout publish` can release its --model", FOREIGN)
            while self.publisher.release == release:  # noqa: ASYNC110
                await asyncio.sleep(_RECHECK_S)

    def _follow_operator(self) -> bool:
        """After a rollback, training goes on from the bundle in force, not from what was withdrawn."""
        if (release := self.publisher.release) == self._release:
            return False
        if (weights := self.publisher.weights_in_force()) is not None:
            self._optimiser = Adam.at(weights)
            if self._release:
                log.info("the release has changed, and training goes on from it")
        self._release = release
        return True

    async def _publish_if_due(self) -> None:
        settings, plan = self._settings, self._settings.plan
        due = self.rounds >= plan.rounds or self.rounds % (settings.publish_every or plan.rounds) == 0
        if due:
            await self.publish()

    async def publish(self) -> None:
        """Puts the weights before the gate, unless they have been there."""
        plan = self._settings.plan
        if self._judged == self.rounds:
            return
        if not self._follow_operator():
            name = f"{_ROUND_SUFFIX.sub('', self._start.manifest.name)}-r{self.rounds}"
            notes = {"round": self.rounds, "cloud_rule": self.rule, **msgspec.to_builtins(plan)}
            self.ruling = await asyncio.to_thread(
                self.publisher.consider, self._optimiser.weights, name, notes
            )
            self._bundles.labels("refused" if self.ruling.objection else "published").inc()
            if self.ruling.objection:
                log.warning("%s is not published: %s", name, self.ruling.objection)
            else:
                self._release = self.publisher.release
                log.info("published %s", name)
        self._judged = self.rounds
        await asyncio.to_thread(self._save)

    def _save(self) -> None:
        saved = Checkpoint.of(self._start.family, self.rounds, self._judged, self._release, self._optimiser)
        saved.write(self._settings.state)
