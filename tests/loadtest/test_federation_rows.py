"""The rows that the federated experiments hold out."""

import re
from pathlib import Path

import numpy as np
import pytest

from dohwatch.datasets.federated import read_data
from dohwatch_common.errors import InputError
from loadtest.federation.rows import RUNS, chosen, split


def write(path: Path, *labels: str) -> Path:
    """As a spreadsheet saves it, with two rows for each connection."""
    rows = (f"{at // 2};443;{at}.1;;{labels[at % len(labels)]}\r\n" for at in range(100))
    header = "SourcePort;DestinationPort;Duration;FlowBytesSent;Label\r\n"
    path.write_text(header + "".join(rows) + ";;;;\r\n", "utf-8-sig")
    return path


def test_plain_files_are_split_by_connection(tmp_path: Path) -> None:
    files = [
        write(tmp_path / "doh.csv", "DoH", "Benign", "Malicious", ""),
        write(tmp_path / "no.csv", "NonDoH"),
    ]
    path, test = split(files, tmp_path)
    whole, training = read_data(files), read_data([path])
    rest = whole.take(np.flatnonzero(~np.isin(whole.connection, test.connection)))
    assert len(test) and len(test) + len(rest) == 175
    np.testing.assert_equal((training.data, training.answers), (rest.data, rest.answers))
    assert len(set(training.connection)) == len(set(rest.connection))


def test_an_experiment_that_would_measure_nothing_is_refused(tmp_path: Path) -> None:
    with pytest.raises(InputError, match="rows of both"):
        split([write(tmp_path / "doh.csv", "Benign", "Malicious")], tmp_path)
    with pytest.raises(InputError, match=r"matches none of the lines: .*LSTM"):
        chosen(RUNS, re.compile("FedRA"))
