"""Filters on stored findings."""

import random
import sqlite3
from contextlib import closing
from ipaddress import ip_address, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dohwatch.detect.finding import MAX_COMMUNITY_IDS, SEVERITIES, STATUSES
from dohwatch.detect.finding_filter import FindingFilter
from dohwatch.monitor.finding_tables import FindingTables
from tests.services.monitor.alerts.samples import NOW, row
from tests.services.monitor.casework import Casework

CLIENTS = [f"10.0.0.{number}" for number in range(1, 20)] + ["fd00::1", "::a00:1", "a00:1::"]
RANGES = ["10.0.0.1", "10.0.0.16/30", "0.0.0.0/0", "::/0", "fd00::/8", "192.0.2.2", "9.9.9.9"]
TIMES = st.none() | st.integers(-10, 4000).map(lambda seconds: NOW + 100 * seconds)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    case, chance = Casework(tmp_path_factory.mktemp("state")), random.Random(1)
    for port in range(200):
        start = NOW + 100 * chance.randrange(4000)
        ends = {"client_ip": chance.choice(CLIENTS), "server_ip": f"192.0.2.{chance.randrange(3)}"}
        kind = {"verdict": chance.choice(["dns"] * 5 + ["tunnel"]), "listed": chance.random() < 0.5}
        times = {"at": start, "last_ts": start + 10 ** chance.randrange(6)}
        case.tracker.note(
            row(port=port, target=chance.choice([None, "9.9.9.9:443"]), **ends | kind | times), None
        )
    case.save()
    case.mark_widely("false", server="192.0.2.1")
    case.mark_widely("sanctioned", server="192.0.2.2", client="10.0.0.0/28", tunnels=True)
    return case


@given(
    st.none() | st.sampled_from(RANGES).map(ip_network),
    TIMES,
    TIMES,
    st.lists(st.sampled_from(STATUSES), min_size=1, unique=True).map(tuple),
    st.sampled_from([None, None, None, "1:1/7", "1:1/199"]),
    st.none() | st.integers(1, 30),
)
def test_a_filter_gives_what_a_search_of_every_finding_would(case, host, since, until, status, id_, limit):
    def matches(each):
        hosts = [each.client_ip, each.server_ip, *["9.9.9.9"] * bool(each.target)]
        return (
            (host is None or any(ip_address(one) in host for one in hosts))
            and (since is None or any(period.last_ts >= since for period in each.timeline))
            and (until is None or any(period.first_ts <= until for period in each.timeline))
            and (id_ is None or any(id_ in period.community_ids for period in each.timeline))
            and each.status in status
        )

    def urgency(each):
        return (
            STATUSES.index(each.status),
            SEVERITIES.index(each.severity),
            -max(p.last_ts for p in each.timeline),
        )

    def connections(rows):
        return sum(period.connections for each in rows for period in each.timeline)

    everything = [case.tracker.marks.row(finding, case.now) for finding in case.tracker.ranked()]
    expected = sorted(filter(matches, everything), key=urgency)
    summary = case.listed(host=host, since=since, until=until, status=status, community_id=id_, limit=limit)
    assert list(map(urgency, summary.findings)) == list(map(urgency, expected[:limit]))
    assert all(each in expected for each in summary.findings)
    assert summary.left_out == connections(expected) - connections(summary.findings)


def test_a_findings_first_and_latest_community_ids_find_it(tmp_path):
    case, count = Casework(tmp_path), 3 * MAX_COMMUNITY_IDS
    for port in range(count):
        case.tracker.note(row(port=port), None)
        if port % 100 == 0 or port == count - 1:
            case.save()
    found = [port for port in range(0, count, 64) if case.listed(community_id=f"1:1/{port}").findings]
    assert found == [0, 64, count - 128, count - 64]
    case.tracker.forget(lambda _: True)
    case.sees(client=2)
    assert case.listed(community_id="1:1/0").findings == []


def test_a_filters_work_does_not_grow_with_the_findings_that_it_leaves_out(tmp_path):
    """Work is counted in steps of SQLite's virtual machine."""
    filters = [
        FindingFilter(host=ip_network("10.0.0.1")),
        FindingFilter(host=ip_network("10.0.0.0/28"), since=NOW, status=("open",)),
        FindingFilter(community_id="1:1/1"),
        FindingFilter(status=("false",)),
        FindingFilter(since=NOW + 90),
        FindingFilter(until=NOW - 10**7),
        FindingFilter(since=NOW, until=NOW + 10),
        FindingFilter(limit=10),
    ]
    case = Casework(tmp_path)

    def steps_after_adding(numbers):
        for number in numbers:
            at = NOW + number if number < 100 else NOW - 1000 - number
            case.tracker.note(row(client_ip=str(ip_address("10.0.0.0") + number), port=number, at=at), None)
        case.save()
        with closing(sqlite3.connect(case.file.path)) as database:
            steps = []
            database.set_progress_handler(lambda: steps.append(steps.pop() + 1), 1)
            for wanted in filters:
                steps.append(0)
                FindingTables(database).select(wanted)
            return steps

    few, many = steps_after_adding(range(200)), steps_after_adding(range(200, 2000))
    assert all(0 < after < 1.2 * before for before, after in zip(few, many, strict=True)), (few, many)
