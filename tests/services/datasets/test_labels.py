import pytest

from dohwatch.datasets.reading import read_dataset
from dohwatch_common.errors import InputError
from tests.flows.traffic import tls_connection
from tests.flows.wire import merged, pcap


@pytest.fixture
def labelled(tmp_path):
    """Labels three connections, told apart by their first record, with the given labels file."""
    (tmp_path / "office").mkdir()
    capture = tmp_path / "office" / "monday.pcap"
    connections = [
        tls_connection([101, -200], sni="a.example", client=("10.0.0.1", 50001), server=("192.0.2.1", 443)),
        tls_connection([102, -200], sni="a.example", client=("10.0.0.2", 50002), server=("192.0.2.1", 443)),
        tls_connection([103, -200], sni="b.example", client=("10.0.0.2", 50003), server=("192.0.2.2", 443)),
    ]
    capture.write_bytes(pcap(merged(*connections)))

    def read(text):
        (tmp_path / "labels.csv").write_text(text)
        found = read_dataset([capture], tmp_path / "labels.csv").captures[0].examples
        return {example.sizes[0]: example.label for example in found}

    return read


def test_the_most_specific_row_wins(labelled):
    text = "label,server_ip,client_ip\nother,,\ndns,192.0.2.1,\ntunnel,192.0.2.1,10.0.0.2\n"
    assert labelled(text) == {101: "dns", 102: "tunnel", 103: "other"}


def test_unknown_and_unlisted_connections_are_left_out(labelled):
    assert labelled("label,client_port\ndns,50001\nunknown,50002\n") == {101: "dns"}


def test_a_file_is_named_by_the_end_of_its_path(labelled):
    text = "file,sni,label\noffice/monday.pcap,a.example,dns\nhome/monday.pcap,b.example,dns\n"
    assert labelled(text) == {101: "dns", 102: "dns"}


def test_a_spreadsheets_file_reads_the_same(labelled):
    assert labelled("Our labels\r\n\r\nSNI;Label\r\nB.Example;DNS\r\n;\r\n") == {103: "dns"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("label,sni\ngood,a.example\n", "line 2: 'good' is not a valid label"),
        ("label,server_ip\ndns,192.0.2\n", "line 2: '192.0.2' is not a valid server_ip"),
        ("label,sni\ndns,a.example\nother,A.example\n", "line 3: .* another label"),
        (
            "label,sni,client_ip\ndns,a.example,\nother,,10.0.0.2\n",
            "lines 2 and 3 give one connection different labels",
        ),
        ("label,file,server\ndns,monday.pcap,192.0.2.1\n", "name the column `server` by what it holds"),
        ("label,address\ndns,192.0.2.1\n", "no column that picks connections"),
    ],
)
def test_a_bad_labels_file_names_the_cause(labelled, text, cause):
    with pytest.raises(InputError, match=cause):
        labelled(text)
