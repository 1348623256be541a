"""Accuracy on DoHLyzer rows: by budget, and by aggregator when members are faulty."""

import csv
import json
import os
import re
import subprocess
import time
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from dohwatch.datasets.federated import read_data
from dohwatch.datasets.sheets import PORTS
from dohwatch.federation.shares import deal
from dohwatch_common.errors import InputError
from dohwatch_flows.dohlyzer.csv_reader import UNKNOWN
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
LABELS = {(0, 0): "NonDoH", (1, UNKNOWN): "DoH", (1, 0): "Benign", (1, 1): "Malicious"}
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


def split(files: Sequence[Path], work: Path) -> tuple[Path, Labelled]:
    """Whole connections are held out, so no row of a tested one was trained on."""
    whole = read_data(files)
    if not isinstance(whole.data, np.ndarray):
        raise InputError("--rows takes DoHLyzer's CSV, not flows")
    if len(np.unique(whole.answers[:, DNS])) < 2:
        raise InputError("the experiment tells DoH from other traffic, so --rows needs rows of both")
    held_out = deal(whole, round(1 / TEST_SHARE), seed=1000) == 0
    with (work / "training.csv").open("w") as file:
        writer = csv.writer(file)
        writer.writerow([*PORTS, *whole.columns, "Label"])
        for at in np.flatnonzero(~held_out):
            # A connection's key stands for its ports, which keeps its rows together.
            label = LABELS[tuple(whole.answers[at].tolist())]
            writer.writerow([whole.connection[at], "", *whole.data[at].tolist(), label])
    print(f"{np.count_nonzero(~held_out):,} rows to train on, {np.count_nonzero(held_out):,} to test\n")
    return work / "training.csv", whole.take(np.flatnonzero(held_out))


def chosen(names: Collection[str], only: re.Pattern[str]) -> list[str]:
    if found := list(filter(only.search, names)):
        return found
    raise InputError(f"--only matches none of the lines: {'; '.join(names)}")


def metrics_of(model: bundle.Model, test: Labelled) -> Metrics:
    assert model.split is None
    return measure(test.answers[:, DNS] == 1, model.score(test.values_for(model))[:, DNS], 0)


def budgets(files: Sequence[Path], work: Path, repeats: int, only: re.Pattern[str]) -> None:
    """Runs the real command."""
    names = chosen(RUNS, only)
    training, test = split(files, work)
    print("| | ε spent | " + " | ".join(METRICS) + " | lowest accuracy | seconds |")
    for name in names:
        found, began = [], time.monotonic()
        for seed in range(repeats):
            command = f"federate --new-budget --terminals 12 --edges 3 --seed {seed} {RUNS[name]}".split()
            run = subprocess.run(
                [SCRIPTS / "dohwatch", *command, training, "--out", work / "out"],
                check=False,
                capture_output=True,
                text=True,
                env=os.environ | {"XDG_STATE_HOME": str(work)},  # or it would fill the user's own ledger
            )
            if run.returncode:
                raise SystemExit(f"{run.stderr}`dohwatch federate` ended with status {run.returncode}")
            metrics = metrics_of(bundle.load(work / "out"), test)
            found.append([getattr(metrics, metric) for metric in METRICS])
        spent = json.loads((work / "out" / "report.json").read_text())["epsilon"]
        cells = [f"{value:.2%}" for value in (*np.mean(found, 0), np.min(found, 0)[0])]
        seconds = (time.monotonic() - began) / repeats
        print(f"| {name} | {spent and round(spent, 3)} | {' | '.join(cells)} | {seconds:.0f} |", flush=True)


def faults(files: Sequence[Path], work: Path, repeats: int, only: re.Pattern[str]) -> None:
    """3 edges of 8 terminals, at ε = 3."""
    cases: dict[str, dict[int, Fault]] = {"none": {}}
    cases |= {f"2 of each 8 {fault}": dict.fromkeys(range(6), fault) for fault in Fault}
    cases |= {f"a whole edge {fault}": dict.fromkeys(range(0, 24, 3), fault) for fault in Fault}
    names = chosen(cases, only)
    path, test = split(files, work)
    training = read_data([path])

    def accuracy(rule: Rule, faulty: dict[int, Fault], seed: int) -> float:
        write_untrained(work / "start", training.columns, Network.FOURIER, seed)
        start = Trainable.open(work / "start", Layers.ALL)
        setting = Setting(24, 3, 3.0, Plan(edge_rule=rule), faulty)
        weights = simulate(start, training, deal(training, 24, seed=seed), setting)
        return metrics_of(model_with(start, weights), test).accuracy

    print("| Faulty | " + " | ".join(Rule) + " |")
    for name in names:
        means = [np.mean([accuracy(rule, cases[name], seed) for seed in range(repeats)]) for rule in Rule]
        print(f"| {name} | " + " | ".join(f"{mean:.1%}" for mean in means) + " |", flush=True)
