"""Options that `federate`, `cloud` and `trainer` share."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from dohwatch_models.federated.plan import (
    DEFAULT_TOLERANCE,
    LEAST_SAMPLE_RATE,
    MOST_NOISE,
    MOST_ROUNDS,
    Layers,
    Plan,
    Rule,
)

if TYPE_CHECKING:
    from dohwatch.federation.coordinator import CloudSettings

_PLAN = Plan()


def a_number(value: float | None) -> float | None:
    """NaN is within any range, as far as the parser can tell."""
    if value is not None and math.isnan(value):
        raise BadParameter("must be a number")
    return value


Epsilon = Annotated[
    float, Option(envvar="DOHWATCH_EPSILON", help="A terminal's whole privacy budget; inf for no privacy.")
]
Delta = Annotated[float, Option(envvar="DOHWATCH_DELTA", help="The chance that the guarantee fails.")]


@dataclass(frozen=True)
class RoundOptions:
    """Training."""

    rounds: Annotated[
        int, Option(envvar="DOHWATCH_ROUNDS", min=0, max=MOST_ROUNDS, help="The length of the federation.")
    ] = _PLAN.rounds
    sample_rate: Annotated[
        float,
        Option(
            envvar="DOHWATCH_SAMPLE_RATE",
            min=LEAST_SAMPLE_RATE,
            max=1,
            callback=a_number,
            help="The chance of each connection to be in a round.",
        ),
    ] = _PLAN.sample_rate
    learning_rate: Annotated[
        float | None,
        Option(
            envvar="DOHWATCH_LEARNING_RATE",
            min=1e-9,
            max=1,
            callback=a_number,
            show_default="by the model",
            help="The size of the cloud's steps.",
        ),
    ] = None
    layers: Annotated[
        Layers | None,
        Option(envvar="DOHWATCH_LAYERS", show_default=_PLAN.layers, help="What to train in a split TCN."),
    ] = None
    aggregator: Annotated[Rule, Option(envvar="DOHWATCH_AGGREGATOR", help="The edges' rule.")] = (
        _PLAN.edge_rule
    )
    cloud_aggregator: Annotated[
        Rule | None,
        Option(
            envvar="DOHWATCH_CLOUD_AGGREGATOR",
            show_default="the edges'; fedavg over medoids",
            help="The cloud's rule.",
        ),
    ] = None
    edge_noise: Annotated[
        float,
        Option(
            envvar="DOHWATCH_EDGE_NOISE",
            min=0,
            max=MOST_NOISE,
            callback=a_number,
            help="The multiplier of the noise that edges add.",
        ),
    ] = 0.0
    cloud_noise: Annotated[
        float,
        Option(
            envvar="DOHWATCH_CLOUD_NOISE",
            min=0,
            max=MOST_NOISE,
            callback=a_number,
            help="The multiplier of the noise that the cloud adds.",
        ),
    ] = 0.0
    validation: Annotated[
        Path | None,
        Option(
            envvar="DOHWATCH_VALIDATION",
            metavar="FILE",
            show_default="flows from the lab",
            help="Labelled data for the gate. It is not protected.",
        ),
    ] = None
    tolerance: Annotated[
        float,
        Option(
            envvar="DOHWATCH_TOLERANCE",
            min=0,
            max=2,
            callback=a_number,
            help="The recall that a new bundle may lose on that data.",
        ),
    ] = DEFAULT_TOLERANCE

    def settings(self, model: str | Path, state: Path, edges: int, patience_s: float) -> "CloudSettings":
        from dohwatch.federation.coordinator import CloudSettings
        from dohwatch.federation.migrations import default_layers

        layers = self.layers or default_layers(state)
        plan = Plan(self.rounds, self.sample_rate, layers, self.aggregator, self.edge_noise, patience_s)
        return CloudSettings(
            model,
            state,
            plan,
            edges,
            self.cloud_aggregator,
            self.cloud_noise,
            self.learning_rate,
            self.validation,
            self.tolerance,
        )
