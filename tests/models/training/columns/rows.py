"""Made-up DoHLyzer rows whose classes a model can learn."""

import numpy as np

from dohwatch.datasets.sheets import read_sheets
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_models.training.columns.train import train_columns

CLASSES = ("NonDoH", "Benign", "Malicious")


def made_up(labels, seed=0):
    """DoH receives little, and a tunnel's packets are long. The rest is noise, with gaps."""
    random, labels = np.random.default_rng(seed), np.array(labels)
    values = random.lognormal(5, 0.4, (len(labels), len(STATISTICS)))
    values[:, STATISTICS.index("FlowBytesReceived")] *= np.where(labels == "NonDoH", 30, 1)
    values[:, STATISTICS.index("PacketLengthMean")] *= np.where(labels == "Malicious", 30, 1)
    values[random.random(len(labels)) < 0.1, STATISTICS.index("ResponseTimeTimeMedian")] = np.nan
    return values


def write_rows(path, labels, columns=STATISTICS, seed=0):
    values = made_up(labels, seed)[:, [STATISTICS.index(name) for name in columns]]
    # The port gives the class away, as it often does in real data sets.
    lines = [
        f"{CLASSES.index(label)},{','.join(map(repr, row))},{label}\n"
        for row, label in zip(values.tolist(), labels, strict=True)
    ]
    path.write_text(f"SourcePort,{','.join(columns)},Label\n" + "".join(lines))
    return path


def trained(folder, labels=CLASSES * 80, columns=STATISTICS, **options):
    rows = write_rows(folder / "training.csv", labels, columns)
    train_columns(read_sheets([rows]), folder / "model", **options)
    return folder / "model"
