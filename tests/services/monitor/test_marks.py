"""What marks do to the status of findings and to their alerts."""

import pytest

from dohwatch.detect.finding import MAX_NAMES, Counted
from dohwatch.detect.lists import Sanctions
from dohwatch.detect.marks import CLOSING_S
from dohwatch.monitor.store import NotFound
from dohwatch_common.errors import InputError
from tests.services.monitor.alerts.samples import NOW, row
from tests.services.monitor.casework import PLAIN_TUNNEL, Casework

DAY_S = 24 * 3600


@pytest.fixture
def case(tmp_path):
    return Casework(tmp_path)


@pytest.mark.parametrize("verdict", ["dns", "tunnel"])
@pytest.mark.parametrize("status", ["false", "sanctioned"])
def test_a_mark_stops_alerts_and_the_count_of_open_findings_until_it_is_undone(case, status, verdict):
    assert case.sees(verdict=verdict) == ["new"]
    marked = case.mark(status, note="known")
    assert (marked.status, marked.note, marked.until, marked.mark_id) == (
        status,
        "known",
        None,
        marked.alert_id,
    )
    case.now += DAY_S
    assert case.sees(verdict=verdict) == []
    assert [(each.status, each.connections) for each in case.listed().findings] == [(status, 2)]
    assert sum(case.file.overview(case.now).open_counts.values()) == 0
    assert (case.mark("open").mark_id, case.tracker.marks.all) == (None, [])
    assert sum(case.file.overview(case.now).open_counts.values()) == 1
    assert case.sees(verdict=verdict) == ["repeated"]


@pytest.mark.parametrize("scope", ["pair", "server", "name"])
@pytest.mark.parametrize("status", ["handled", "false", "sanctioned"])
def test_marked_dns_that_becomes_a_tunnel_alerts_even_on_the_same_connection(case, status, scope):
    case.sees(port=1)
    case.mark(status, scope=scope)
    assert case.sees(Counted.of(row()), verdict="tunnel", port=1, ts=NOW) == ["escalated"]
    assert case.statuses() == {1: "open"}


def test_a_handled_finding_reopens_with_a_new_connection_and_alerts_once(case):
    case.sees()
    case.mark("handled")
    assert (case.sees(), case.sees(), case.statuses()) == (["reopened"], [], {1: "open"})
    assert case.mark("handled").status == "handled"


def test_a_handled_connection_may_close_but_not_go_on(case):
    same = {"verdict": "tunnel", "port": 1, "ts": NOW}
    case.sees(**same)
    case.mark("handled")
    assert (case.sees(Counted.of(row("tunnel")), **same), case.sees(verdict="dns")) == ([], [])
    case.now += CLOSING_S
    assert case.sees(Counted.of(row("tunnel")), **same) == ["reopened"]


def test_a_handled_tunnel_in_plain_dns_reopens_with_its_next_query(case):
    case.sees(**PLAIN_TUNNEL, ts=NOW)
    case.mark("handled", PLAIN_TUNNEL)
    assert case.sees(Counted.of(row("tunnel")), **PLAIN_TUNNEL, ts=NOW) == ["reopened"]


def test_a_mark_expires(case):
    case.mark_widely("false", server="192.0.2.0/24", until=NOW + 60)
    assert (case.sees(), case.listed().findings[0].until) == ([], NOW + 60)
    case.now += 60
    assert (case.statuses(), case.sees(), case.tracker.marks.all) == ({1: "open"}, ["new"], [])
    with pytest.raises(InputError, match="has passed"):
        case.mark("false", until="2001-01-01")


def test_an_alert_that_waits_for_the_rate_cap_is_stopped_by_a_mark(case):
    case.tracker.note(row(), None)
    case.save()
    case.mark("false")
    assert (list(case.tracker.release(case.now)), case.tracker.waiting) == ([], 0)


@pytest.mark.parametrize("tunnels", [False, True])
def test_a_wider_mark_covers_other_tunnels_only_if_it_says_so(case, tunnels):
    case.sees(verdict="tunnel")
    case.sees(client=2)
    assert case.mark("false", scope="server", tunnels=tunnels).status == "false"
    assert case.sees(verdict="tunnel", client=3) == ([] if tunnels else ["new"])
    assert case.sees(client=4, server_ip="192.0.2.2") == case.sees(client=5, **PLAIN_TUNNEL) == ["new"]
    assert case.statuses() == {
        1: "false",
        2: "false",
        3: "false" if tunnels else "open",
        4: "open",
        5: "open",
    }


def test_a_domain_covers_its_tunnels_from_every_client(case):
    case.sees(**PLAIN_TUNNEL)
    with pytest.raises(InputError, match="must say that it covers tunnels"):
        case.mark("sanctioned", PLAIN_TUNNEL, scope="domain")
    case.mark("sanctioned", PLAIN_TUNNEL, scope="domain", tunnels=True)
    assert case.sees(client=2, **PLAIN_TUNNEL | {"domain": "eu.av.example"}) == []
    assert case.sees(client=3, **PLAIN_TUNNEL | {"domain": "notav.example"}) == ["new"]
    case.mark_widely("open", domain="av.example")
    assert set(case.statuses().values()) == {"open"}


def test_a_name_covers_the_findings_address_and_those_that_plain_dns_gave(case):
    case.sees()
    case.sees(client=2, server_ip="192.0.2.2", looked_up="a.example")
    case.mark("sanctioned", scope="name")
    assert case.sees(client=3) == []
    assert case.sees(client=4, server_ip="203.0.113.66") == case.sees(client=5, sni="b.example") == ["new"]
    assert case.statuses() == {1: "sanctioned", 2: "sanctioned", 3: "sanctioned", 4: "open", 5: "open"}


def test_a_sanctioned_name_does_not_vouch_for_another_at_the_same_address(case):
    case.mark_widely("sanctioned", name="*.example", server="192.0.2.1")
    assert (case.sees(records=500), case.sees(sni="rogue.test")) == ([], ["new"])
    names = [f"{number}.example" for number in range(2 * MAX_NAMES)]
    for name in [*names, "rogue.test"]:
        case.sees(client=2, sni=name)
    assert case.statuses() == {1: "open", 2: "open"}


def test_one_pair_can_be_opened_under_a_wider_mark_which_can_then_be_removed(case):
    case.sees(), case.sees(client=2)
    wide = case.mark_widely("sanctioned", server="192.0.2.1")
    case.mark("open")
    assert case.statuses() == {1: "open", 2: "sanctioned"}
    case.file.remove_mark(wide.id, case.now)
    assert case.statuses() == {1: "open", 2: "open"}
    with pytest.raises(NotFound):
        case.file.remove_mark(wide.id, case.now)


def test_what_lies_behind_a_proxy_can_be_marked_only_if_the_proxy_is_named(case):
    proxied = {"server_ip": "10.0.0.9", "target": "9.9.9.9:443"}
    case.sees(**proxied)
    with pytest.raises(InputError, match="no server address that can be believed"):
        case.mark("sanctioned", proxied, scope="server")
    case.mark_widely("sanctioned", server="9.9.9.9")
    assert case.statuses() == {1: "open"}
    case.file.save_sanctions(Sanctions(["10.0.0.53"], ["10.0.0.9"], ["1.1.1.1"]), case.now)
    assert case.statuses() == {1: "sanctioned"}
    assert case.file.sanctions(case.now) == Sanctions(["10.0.0.53"], ["10.0.0.9"], ["1.1.1.1", "9.9.9.9"])


def test_a_false_pair_that_was_forgotten_stays_silent_and_a_handled_one_leaves_no_mark(case):
    case.sees(), case.sees(client=2)
    case.mark("false"), case.mark("handled", {"client": 2})
    case.tracker.forget(lambda _: True)
    case.save()
    assert [mark.status for mark in case.tracker.marks.all] == ["false"]
    assert (case.sees(), case.sees(client=2)) == ([], ["new"])
