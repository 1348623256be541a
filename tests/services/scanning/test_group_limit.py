import pytest

from dohwatch.cli.summary import show_findings
from dohwatch.detect import finding
from dohwatch.detect.finding import GroupLimit
from dohwatch.lists.files import ListSources, read_lists
from dohwatch.scanning.captures import Scan
from dohwatch_models.bundle import load
from loadtest.everything.inputs import MAKERS


@pytest.mark.parametrize("own_resolvers", [(), ("203.0.0.0/23",)])
def test_the_table_is_the_same_when_rows_that_it_has_no_room_for_are_never_made(
    tmp_path, capsys, monkeypatch, own_resolvers
):
    monkeypatch.setattr(finding, "MAX_GROUPS", 3)
    MAKERS["mixed"](tmp_path / "input", 12_000)
    lists = read_lists(ListSources(own_resolvers=own_resolvers))
    tables, limit = [], GroupLimit()
    for given in (None, limit):
        scan = Scan(load(), lists).read([tmp_path / "input"])
        show_findings(scan.rows(given), lambda scan=scan: scan.coverage, given)
        tables.append((capsys.readouterr().out, scan.coverage))
    assert tables[0] == tables[1]
    assert "more connections" in tables[0][0]
    assert bool(limit.left_out) != bool(own_resolvers)
