"""Times the double-stage detector's stages as dohwatch serves them, beside scikit-learn and onnxruntime.

The stages of the shipped `trees` follow, on the rows that have all its columns.
"""

import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from dohwatch.datasets.sheets import read_sheets
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_models import bundle, manifest
from dohwatch_models.columns import GRAPH_FILE, open_stage
from dohwatch_models.runtime import Graph
from dohwatch_models.training.columns.data import QUESTIONS, StageRows, usable_examples
from dohwatch_models.training.columns.inputs import Matrix
from dohwatch_models.training.columns.learners import DOUBLE_STAGE, LEARNERS
from dohwatch_models.training.columns.stages import fit_stage
from dohwatch_models.training.columns.train import split
from loadtest.usage import explaining

BATCH = 20_000
ROUNDS = 15
MISSING_SHARE = 0.02
PAPER_US = {"dns": 0.83, "tunnel": 2.27}


def microseconds_a_row(contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The least CPU time of each. They take turns, so that a busy spell slows them all."""
    best = dict.fromkeys(contenders, np.inf)
    for _ in range(ROUNDS):
        for name, run in contenders.items():
            started = time.process_time()
            run()
            best[name] = min(best[name], (time.process_time() - started) / BATCH * 1e6)
    return best


def batch(examples: StageRows, columns: list[str]) -> tuple[Matrix, Matrix]:
    """Rows with all the columns, and with only these."""
    random = np.random.default_rng(0)
    values = examples.values[random.integers(len(examples), size=BATCH)]
    values[random.random(values.shape) < MISSING_SHARE] = np.nan
    return values, np.ascontiguousarray(values[:, [STATISTICS.index(column) for column in columns]])


def compare(name: str, examples: StageRows) -> str:
    training, test = split(examples.balanced(0), 0)
    stage = fit_stage(LEARNERS[DOUBLE_STAGE[name]], training, 0)
    values, own = batch(test, stage.columns)
    files = stage.files(name, stage.columns)
    served, whole = open_stage(name, files), Graph(files[GRAPH_FILE.format(name)])
    # scikit-learn is given its inputs filled and scaled; the other two times include that work.
    predict = partial(stage.fitted.estimator.predict, stage.inputs(values))
    differing = np.count_nonzero((served(own)[:, 0] >= 0) != predict())
    us = microseconds_a_row({"ours": partial(served, own), "onnx": partial(whole, own), "peer": predict})
    times = " | ".join(f"{each:.2f}" for each in (*us.values(), us["ours"] / us["peer"], PAPER_US[name]))
    return f"| {LEARNERS[DOUBLE_STAGE[name]].title} | {times} | {differing} of {BATCH:,} |"


def shipped(examples: StageRows) -> Iterator[str]:
    described, files = manifest.read(bundle.locate(bundle.DEFAULT_FOR_COLUMNS))
    if not set(described.columns) <= set(examples.columns):
        return
    _, own = batch(examples, described.columns)
    for name, paper_us in PAPER_US.items():
        served, whole = open_stage(name, files), Graph(files[GRAPH_FILE.format(name)])
        differing = np.count_nonzero((served(own) >= 0) != (whole(own) >= 0))
        us = microseconds_a_row({"ours": partial(served, own), "onnx": partial(whole, own)})
        times = f"{us['ours']:.2f} | {us['onnx']:.2f} | | | {paper_us:.2f}"
        yield f"| `{described.name}`, {QUESTIONS[name]} | {times} | {differing} of {BATCH:,} |"


def main() -> None:
    parser = ArgumentParser("python -m loadtest.trees", description=__doc__)
    parser.add_argument("rows", nargs="+", metavar="ROWS.csv", help="labelled DoHLyzer CSV")
    with explaining(parser):
        found = usable_examples(read_sheets(parser.parse_args().rows))
    print("| µs a row | dohwatch | onnxruntime | scikit-learn | Ratio | Paper | Other answers |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, examples in found.items():
        print(compare(name, examples), flush=True)
    print(*shipped(max(found.values(), key=lambda examples: len(examples.columns))), sep="\n")


if __name__ == "__main__":
    main()
