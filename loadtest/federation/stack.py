"""Whether a client stack that only some terminals see becomes known to all."""

import gzip
import json
import math
import re
import subprocess
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dohwatch.datasets.federated import read_data
from dohwatch.federation.shares import deal
from dohwatch_models import bundle, manifest
from dohwatch_models.evidence import DNS, weigh
from dohwatch_models.features import MIN_JUDGED
from dohwatch_models.federated.plan import Plan
from dohwatch_models.federated.trainable import Trainable
from harness.processes import ROOT, SCRIPTS
from loadtest.federation.simulation import Setting, gated, simulate

FLOWS = ROOT / "lab" / "flows.jsonl.gz"
FALSE_ALARMS = 0.02  # the lab's other traffic is made to look like DNS
KNOWN = "chromium", "firefox"  # whose DoH everybody sees
TERMINALS, EDGES, SEEING = 12, 3, 4
# Of each 20 recordings: for the starting bundle, the gate, the terminals and the test.
PARTS = np.repeat(["public", "validation", "private", "test"], [6, 1, 9, 4])


class Experiment:
    def __init__(self, stack: str, work: Path) -> None:
        with gzip.open(FLOWS, "rt") as text:
            lines = np.array(list(text), object)
        rows = list(map(json.loads, lines))
        self._work, self._flows = work, read_data([FLOWS])
        self._part = PARTS[[row["capture"] % len(PARTS) for row in rows]]
        known = [row["label"] == "other" or row["client_stack"] in KNOWN for row in rows]
        self._new = np.array([row["client_stack"] == stack and row["label"] != "other" for row in rows])
        self._part = np.where(known | self._new, self._part, "")
        for part in ("public", "validation"):
            (work / f"{part}.jsonl").write_text("".join(lines[(self._part == part) & ~self._new]))
        self.start = work / "start"
        if not (self.start / manifest.FILE).exists():
            train = (
                "train",
                work / "public.jsonl",
                "--folds",
                "2",
                "--simulated",
                "0",
                "--false-alarms",
                str(FALSE_ALARMS),
            )
            subprocess.run(
                [SCRIPTS / "dohwatch", *train, "--out", self.start], check=True, capture_output=True
            )

    def recalls(self, folder: Path) -> NDArray[np.float64]:
        """On the new stack's DNS and on the others', at `FALSE_ALARMS` of all the test's other flows."""
        model, rows = bundle.load(folder), np.flatnonzero(self._part == "test")
        assert model.split is not None
        test = self._flows.take(rows)
        windows = model.windows(test.flows_for(model.name))
        evidence = weigh(windows, model.score(windows), len(test))
        judged, dns, new = evidence["records"] >= MIN_JUDGED, test.answers[:, DNS] == 1, self._new[rows]
        found = evidence["dns"] > np.quantile(evidence["dns"][judged & ~dns], 1 - FALSE_ALARMS)
        return np.array([found[judged & dns & side].mean() for side in (new, ~new)])

    def federated(self, setting: Setting, seeing: int, seed: int) -> NDArray[np.float64]:
        """The recalls of the bundle that the gate lets through, if `seeing` terminals meet the stack."""
        rows = np.flatnonzero((self._part == "private") & (~self._new | (seeing > 0)))
        private, start = self._flows.take(rows), Trainable.open(self.start, setting.plan.layers)
        owner = np.where(
            self._new[rows], deal(private, seeing or 1, seed=seed), deal(private, TERMINALS, seed=seed)
        )
        weights = simulate(start, private, owner, setting)
        with gated(self.start, weights, self._work / "validation.jsonl") as (in_force, ruling):
            return np.append(self.recalls(in_force), ruling.dead_zone)


def run(stack: str, work: Path, repeats: int, only: re.Pattern[str]) -> None:
    experiment = Experiment(stack, work)
    print(f"| At {FALSE_ALARMS:.0%} false alarms | {stack} | lowest, highest | other stacks | dead zones |")
    new, known = experiment.recalls(experiment.start)
    print(f"| the starting bundle | {new:.1%} | | {known:.1%} | |")
    for epsilon, seeing in ((3, SEEING), (8, SEEING), (math.inf, SEEING), (3, 0), (math.inf, 0)):
        if not only.search(name := f"ε = {epsilon}, seen by {seeing} of {TERMINALS}"):
            continue
        setting = Setting(TERMINALS, EDGES, epsilon, Plan())
        new, known, zones = np.array(
            [experiment.federated(setting, seeing, seed) for seed in range(repeats)]
        ).T
        cells = f"{new.mean():.1%} | {new.min():.1%}, {new.max():.1%} | {known.mean():.1%} | {zones.tolist()}"
        print(f"| {name} | {cells} |", flush=True)
