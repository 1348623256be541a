"""Marks and `label set` as one set of labels, and the records that findings keep for them."""

import numpy as np
import pytest

from dohwatch.detect.excerpt import MAX_EXCERPTS, MAX_RECORDS, Excerpt, keep, pack_records
from dohwatch.federation.flow_store import store
from dohwatch.federation.flow_store.corrected import corrected_in
from dohwatch.federation.flow_store.labels import read_labelled
from dohwatch.federation.flow_store.store import Ends, Hint, Kept
from dohwatch.monitor.alerts.tracker import KEPT_S
from tests.services.command import run
from tests.services.monitor.alerts.samples import row
from tests.services.monitor.casework import Casework
from tests.services.monitor.following import Follower, by_size, look_ups

SIZES, TIMES_MS = [80, -200, 90, -40_000], [0, 0.25, 30, 600_000]
RECORDS = pack_records(np.array(SIZES), np.array(TIMES_MS))


@pytest.fixture
def case(tmp_path):
    return Casework(tmp_path)


def sees(case, **changes):
    case.tracker.note(row(**changes), None, records=RECORDS)
    case.save()


def labels(folder):
    return [each.label for each in corrected_in(folder)]


def keep_flow(folder, number, client="10.0.0.1", sni="a.example"):
    store.create(folder / store.FOLDER)
    ends = Ends(client, "192.0.2.1", 443, sni, f"1:kept/{number}")
    store.keep(folder / store.FOLDER, [Kept(ends, Hint.NONE, False, [70 + number, -200], [0, 1])], 100)


def test_an_excerpt_keeps_sizes_and_times_closely():
    excerpt = Excerpt("", None, False, RECORDS)
    assert excerpt.sizes == [80, -200, 90, -32_767]
    assert excerpt.times_ms == pytest.approx(TIMES_MS, rel=1e-3)


@pytest.mark.parametrize(("copies", "kept"), [(1, MAX_EXCERPTS), (64, MAX_RECORDS // 256)])
def test_a_finding_keeps_its_earliest_connections_within_bounds(copies, kept):
    excerpts = []
    for number in range(100):
        for grown in (1, copies):
            keep(excerpts, Excerpt(str(number), None, False, RECORDS * grown))
    assert [(each.community_id, len(each)) for each in excerpts] == [
        (str(n), 4 * copies) for n in range(kept)
    ]


@pytest.mark.parametrize(
    ("finding", "status", "expected"),
    [
        ({}, "false", ["other"]),
        ({"verdict": "tunnel"}, "false", ["other"]),
        ({"verdict": "tunnel", "listed": True}, "false", ["dns"]),
        ({"listed": True, "basis": "name"}, "false", []),
        ({"server_port": 853, "basis": "port"}, "false", []),
        ({}, "sanctioned", ["dns"]),
        ({"verdict": "tunnel"}, "handled", ["tunnel"]),
        ({}, "open", []),
    ],
)
def test_what_a_mark_teaches(case, tmp_path, finding, status, expected):
    sees(case, **finding)
    case.mark(status, of=finding)
    assert labels(tmp_path) == expected


def test_a_mark_labels_the_kept_flows_of_its_client_and_name_for_the_trainer_too(case, tmp_path):
    sees(case)
    for number, ends in enumerate([{}, {"client": "10.0.0.2"}, {"sni": "b.example"}]):
        keep_flow(tmp_path, number, **ends)
    assert len(read_labelled(tmp_path / store.FOLDER)) == 0
    case.mark("false")
    trained = read_labelled(tmp_path / store.FOLDER)
    assert (trained.flows.sizes.tolist(), trained.dns.tolist()) == ([70, -200], [False])
    assert labels(tmp_path) == ["other", "other"]


def test_a_false_finding_that_becomes_a_tunnel_is_not_taught_as_false(case, tmp_path):
    sees(case)
    keep_flow(tmp_path, 0)
    case.mark("false")
    sees(case, verdict="tunnel", port=2)
    assert labels(tmp_path) == []


def test_a_false_finding_outlasts_its_traffic(case, tmp_path):
    sees(case)
    sees(case, client=2)
    case.mark("false")
    case.tracker.expire(case.now + KEPT_S + 1)
    assert [finding.example.client_ip for finding in case.tracker.ranked()] == ["10.0.0.1"]


def test_label_set_needs_no_kept_flows_overrules_a_mark_and_both_say_what_they_change(case, tmp_path):
    sees(case)
    (finding,) = case.listed().findings
    marked = run("findings", "mark", finding.alert_id, "false", "--state", tmp_path).stderr
    assert "alerts stop now" in marked and "`other`" in marked and "train --from" in marked
    said = run("label", "set", "dns", "--sni", "a.example", "--state", tmp_path).stdout
    assert "(connections: 1)" in said and "No alert changes now" in said and "train --from" in said
    assert labels(tmp_path) == ["dns"]
    store.correct(tmp_path / store.FOLDER, None, Ends(client_ip="10.0.0.1"))
    assert labels(tmp_path) == []


def test_a_server_can_be_forgotten_for_all_its_clients():
    watched = Follower(by_size).follow(look_ups(range(1, 4), 0)).finish()
    detector = watched.tracker.detector
    detector.forget_servers([row(server_ip="203.0.113.9")])
    assert detector.pool.pairs.sums.any() and detector.pool.servers.sums.any()
    detector.forget_servers([row()])
    assert not (detector.pool.pairs.sums.any() or detector.pool.servers.sums.any())
