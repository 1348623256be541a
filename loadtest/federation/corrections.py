"""Whether a false alarm that some terminals correct goes away for all, and at what cost to the rest."""

import gzip
import json
import math
import re
from functools import partial
from pathlib import Path

import numpy as np

from dohwatch.datasets.federated import read_data
from dohwatch.datasets.reading import read_dataset
from dohwatch.evaluate.outcomes import judged
from dohwatch.evaluate.scored import scored_captures
from dohwatch.federation.shares import deal
from dohwatch.federation.sources import STORE_SENSITIVITY
from dohwatch.inference.slices import record_evidence
from dohwatch_flows.dohlyzer.csv_reader import UNKNOWN
from dohwatch_models import bundle
from dohwatch_models.evidence import DNS
from dohwatch_models.federated.aggregators import Vector
from dohwatch_models.federated.plan import Layers
from dohwatch_models.federated.trainable import Trainable
from harness.processes import ROOT
from loadtest.federation.simulation import Setting, gated, simulate
from loadtest.federation.stack import EDGES, FLOWS, SEEING, TERMINALS

APPLICATIONS = "tills"
OTHER_LABELS = 2400  # of the lab's flows, which stand for what agents label by themselves


def lines_of(path: Path, scenario: str | None = None) -> list[str]:
    with gzip.open(path, "rt") as lines:
        return [line for line in lines if not scenario or json.loads(line)["scenario"] == scenario]


def false_alarms(folder: Path, flows: Path) -> list[float]:
    """The shares of the connections that are called DNS or a tunnel: each alone, and pooled as in a scan."""
    model = bundle.load(folder).split
    assert model is not None
    captures = scored_captures(read_dataset([flows]), partial(record_evidence, model, None), model.card)
    found = judged(captures, model.card)
    return [float(np.isin(verdicts, ("dns", "tunnel")).mean()) for verdicts in (found.alone, found.pooled)]


def run(model: str, work: Path, repeats: int, only: re.Pattern[str]) -> None:
    """Terminals correct one recording of the applications. Another one is what a terminal meets later."""
    corrected, later = (
        lines_of(ROOT / "lab" / "unseen" / f"{name}.jsonl.gz", APPLICATIONS) for name in ("first", "second")
    )
    (work / "later.jsonl").write_text("".join(later))
    lab, start = lines_of(FLOWS), Trainable.open(model, Layers.KERNEL)

    def trial(epsilon: float, corrections: int, others: int, seed: int) -> list[float]:
        known = [lab[at] for at in np.random.default_rng(seed).choice(len(lab), others, replace=False)]
        (work / "private.jsonl").write_text("".join(corrected[:corrections] + known))
        data = read_data([work / "private.jsonl"])
        data.answers[:, DNS + 1 :] = UNKNOWN  # as in an agent's store
        owner = deal(data, TERMINALS, seed=seed)
        owner[:corrections] %= SEEING
        weights = simulate(
            start, data, owner, Setting(TERMINALS, EDGES, epsilon, sensitivity=STORE_SENSITIVITY)
        )
        return outcome(weights)

    def outcome(weights: Vector) -> list[float]:
        with gated(model, weights) as (in_force, ruling):
            rates = [rate for question in ("dns", "tunnel") for rate in ruling.figures[question]]
            return [*false_alarms(in_force, work / "later.jsonl"), *rates, ruling.dead_zone]

    def show(name: str, outcomes: list[list[float]]) -> None:
        cells = " | ".join(f"{mean:.1%}" for mean in np.mean(outcomes, 0)[:-1])
        print(f"| {name} | {cells} | {[each[-1] for each in outcomes]} |", flush=True)

    print("| | false alarm, alone | pooled | gate: DNS | its false alarms | tunnels | theirs | dead zones |")
    show("the starting bundle", [outcome(start.weights)])
    for epsilon, corrections, others in (
        (3, len(corrected), 0),
        (3, len(corrected), OTHER_LABELS),
        (math.inf, len(corrected), 0),
        (3, 0, OTHER_LABELS),
    ):
        name = f"ε = {epsilon}, {corrections} corrections, {others} other labels"
        if only.search(name):
            show(name, [trial(epsilon, corrections, others, seed) for seed in range(repeats)])
