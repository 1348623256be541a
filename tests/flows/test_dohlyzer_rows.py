import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from dohwatch_common.errors import InputError
from dohwatch_flows.dohlyzer.csv_reader import UNKNOWN, DohlyzerTable
from dohwatch_flows.dohlyzer.csv_text import HEADER, csv_rows
from dohwatch_flows.dohlyzer.meter import DohlyzerMeter
from tests.common.text.files import opened
from tests.flows.traffic import tls_connection
from tests.flows.wire import merged, pcap


def read(tmp_path, content, columns=("Duration",), labelled=True):
    with opened(tmp_path, content) as text:
        (rows,) = DohlyzerTable(text, labelled=labelled).batches(columns)
    return rows


def test_what_the_meter_writes_is_read_back(tmp_path):
    (tmp_path / "a.pcap").write_bytes(pcap(merged(tls_connection([61, -357] * 5))))
    (measured,) = DohlyzerMeter().read_all([tmp_path / "a.pcap"])
    with opened(tmp_path, HEADER + csv_rows(measured)) as text:
        (rows,) = DohlyzerTable(text).batches()
    assert_array_equal(rows.values, measured.values)


def test_columns_come_as_asked_with_nan_for_what_is_missing(tmp_path):
    content = "ID,FlowSentRate,Duration\n a ,inf,1.5\n,7,\nc,nan,0E-12\n"
    rows = read(tmp_path, content, ["Duration", "FlowBytesSent", "FlowSentRate"], labelled=False)
    assert_array_equal(rows.values, [[1.5, nan, nan], [nan, nan, 7], [0, nan, nan]])
    assert rows.notes == {"id": ["a", "", "c"]}


@pytest.mark.parametrize(
    ("header", "cells", "dns", "tunnel"),
    [
        ("Label", "NonDoH", 0, UNKNOWN),
        ("label", "non-doh", 0, UNKNOWN),
        ("Label", "DoH", 1, UNKNOWN),
        ("Label", " BENIGN", 1, 0),
        ("Label", "Malicious", 1, 1),
        ("Label", "tunnel", 1, 1),
        ("Label", "", UNKNOWN, UNKNOWN),
        ("DoH", "True", 1, UNKNOWN),
        ("DoH", "FALSE", 0, UNKNOWN),
        ("DoH,Label", "False,Malicious", 1, 1),
        ("DoH,Label", "True,", 1, UNKNOWN),
    ],
)
def test_labels_answer_the_two_questions(tmp_path, header, cells, dns, tunnel):
    rows = read(tmp_path, f"Duration,{header}\n1,{cells}\n")
    assert (rows.dns.tolist(), rows.tunnel.tolist()) == ([dns], [tunnel])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Duration,Label\n1,Benign\n2,1\n", "line 3: '1' in Label is not NonDoH"),
        ("Duration\n1\n", "no `Label` or `DoH` column"),
        ("SourcePort,Label\n443,Benign\n", "none of DoHLyzer's statistics"),
        ("Label,Duration,FlowBytesSent\nDoH,1,2\nDoH,1", "line 3: 2 cells"),
    ],
)
def test_unusable_rows_are_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_labels_are_not_read_unless_wanted(tmp_path):
    assert np.all(read(tmp_path, "Duration,Label\n1,whatever\n", labelled=False).dns == UNKNOWN)
