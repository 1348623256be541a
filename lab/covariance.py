"""Measures how DoHLyzer's columns vary together in the lab's rows: `python -m lab.covariance`."""

import gzip
import json
from pathlib import Path

import numpy as np

from dohwatch.datasets.sheets import read_sheets
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_models.training.federated.networks import COVARIANCE_FILE, scales_of

ROWS = Path(__file__).with_name("columns.csv.gz")


def main() -> None:
    (sheet,) = read_sheets([ROWS])
    values = sheet.values[np.isfinite(sheet.values).all(1)]
    covariance = np.cov((np.sign(values) * np.log1p(abs(values)) / scales_of(STATISTICS)[1]).T)
    rows = dict(zip(STATISTICS, covariance.round(4).tolist(), strict=True))
    COVARIANCE_FILE.write_bytes(gzip.compress(json.dumps(rows).encode(), mtime=0))


if __name__ == "__main__":
    main()
