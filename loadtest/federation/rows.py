"""Accuracy on DoHLyzer rows: by budget, and by aggregator when members are faulty."""

import csv
import gzip
import json
import os
import re
import subprocess
import time
from pathlib import Path

import numpy as np

from dohwatch.datasets.federated import read_data
from dohwatch.federation.shares import deal
from dohwatch_models import bundle
from dohwatch_models.evidence import DNS
from dohwatch_models.federated.plan import Layers, Network, Plan, Rule
from dohwatch_models.federated.records import Labelled
from dohwatch_models.federated.trainable import Trainable
from dohwatch_models.metrics import Metrics, measure
from dohwatch_models.training.federated.networks import write_untrained
from harness.processes import SCRIPTS
from loadtest.federation.simulation import Fault, Setting, model_with, simulate

TEST_SHARE = 0.2
METRICS = ("accuracy", "precision", "recall", "f1", "roc_auc", "pr_auc")
RUNS = {
    "ε = 3": "--epsilon 3",
    "ε = 1": "--epsilon 1",
    "ε = 8": "--epsilon 8",
    "no noise": "--epsilon inf",
    "ε = 3, skewed shares": "--epsilon 3 --shares skewed",
    "ε = 3, medoid": "--epsilon 3 --aggregator medoid",
    "ε = 3, TCN": "--epsilon 3 --network tcn",
    "ε = 3, LSTM": "--epsilon 3 --network lstm",
}


def split(data: Path, work: Path) -> tuple[Path, Labelled]:
    """Whole connections are held out, so no row of a tested one was trained on."""
    with gzip.open(data, "rt") as text:
        header, *rows = csv.reader(text)
    whole = read_data([data])
    held_out = deal(whole, round(1 / TEST_SHARE), seed=1000) == 0
    with (work / "training.csv").open("w") as file:
        csv.writer(file).writerows(
            [header, *(row for row, out in zip(rows, held_out, strict=True) if not out)]
        )
    print(f"{np.count_nonzero(~held_out):,} rows to train on, {np.count_nonzero(held_out):,} to test\n")
    return work / "training.csv", whole.take(np.flatnonzero(held_out))


def metrics_of(model: bundle.Model, test: Labelled) -> Metrics:
    assert model.split is None
    return measure(test.answers[:, DNS] == 1, model.score(test.values_for(model))[:, DNS], 0)


def budgets(data: Path, work: Path, repeats: int, only: re.Pattern[str]) -> None:
    """Runs the real command."""
    training, test = split(data, work)
    print("| | ε spent | " + " | ".join(METRICS) + " | lowest accuracy | seconds |")
    for name, options in RUNS.items():
        if not only.search(name):
            continue
        found, began = [], time.monotonic()
        for seed in range(repeats):
            command = f"federate --new-budget --terminals 12 --edges 3 --seed {seed} {options}".split()
            subprocess.run(
                [SCRIPTS / "dohwatch", *command, training, "--out", work / "out"],
                check=True,
                capture_output=True,
                env=os.environ | {"XDG_STATE_HOME": str(work)},  # or it would fill the user's own ledger
            )
            metrics = metrics_of(bundle.load(work / "out"), test)
            found.append([getattr(metrics, metric) for metric in METRICS])
        spent = json.loads((work / "out" / "report.json").read_text())["epsilon"]
        cells = [f"{value:.2%}" for value in (*np.mean(found, 0), np.min(found, 0)[0])]
        seconds = (time.monotonic() - began) / repeats
        print(f"| {name} | {spent and round(spent, 3)} | {' | '.join(cells)} | {seconds:.0f} |", flush=True)


def faults(data: Path, work: Path, repeats: int, only: re.Pattern[str]) -> None:
    """3 edges of 8 terminals, at ε = 3."""
    path, test = split(data, work)
    training = read_data([path])
    cases: dict[str, dict[int, Fault]] = {"none": {}}
    cases |= {f"2 of each 8 {fault}": dict.fromkeys(range(6), fault) for fault in Fault}
    cases |= {f"a whole edge {fault}": dict.fromkeys(range(0, 24, 3), fault) for fault in Fault}

    def accuracy(rule: Rule, faulty: dict[int, Fault], seed: int) -> float:
        write_untrained(work / "start", training.columns, Network.FOURIER, seed)
        start = Trainable.open(work / "start", Layers.ALL)
        setting = Setting(24, 3, 3.0, Plan(edge_rule=rule), faulty)
        weights = simulate(start, training, deal(training, 24, seed=seed), setting)
        return metrics_of(model_with(start, weights), test).accuracy

    print("| Faulty | " + " | ".join(Rule) + " |")
    for name, faulty in cases.items():
        if not only.search(name):
            continue
        means = [np.mean([accuracy(rule, faulty, seed) for seed in range(repeats)]) for rule in Rule]
        print(f"| {name} | " + " | ".join(f"{mean:.1%}" for mean in means) + " |", flush=True)
