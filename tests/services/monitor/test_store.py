import shutil
import sqlite3
from contextlib import closing
from ipaddress import ip_network
from pathlib import Path

import pytest
from msgspec.json import encode

from dohwatch.detect.finding_filter import FindingFilter
from dohwatch.detect.sample import records_of
from dohwatch.monitor.alerts.tracker import AlertTracker
from dohwatch.monitor.store import FILE, SavedPool, StateFile
from dohwatch_common.errors import InputError
from tests.flows.traffic import tls_connection
from tests.flows.wire import pcap
from tests.services.monitor.alerts.samples import NOW, row
from tests.services.monitor.following import DNS, Follower, by_size

STORED = Path(__file__).with_name("stored") / "format-1"


def save(folder, tracker, pool, day=None):
    changed = {key: pair and encode(pair) for key, pair in tracker.take_unsaved().items()}
    StateFile(folder).create()
    StateFile(folder).save(changed, SavedPool(pool.state(), day), NOW)


def test_a_file_of_format_1_gives_its_findings_and_its_evidence(tmp_path):
    """It holds twenty one-query connections to a.example, and a tunnel whose alert the rate cap held back."""
    shutil.copy(STORED / FILE, tmp_path)
    follower = Follower(by_size)
    tracker = AlertTracker(3600, 10, StateFile(tmp_path).load(follower.tracker.detector.pool))
    assert [(pair.severity, pair.connections) for pair in tracker.ranked()] == [("high", 1), ("medium", 20)]
    assert records_of(tracker.ranked()[0].example.sample) == ([80, -200], [0, 9])
    assert [(alert.severity, alert.event) for _, alert in tracker.release(NOW)] == [("high", "new")]
    follower.follow(pcap(tls_connection(DNS, client=("10.0.0.7", 1), sni="a.example")))
    assert [row.verdict for _, row in follower.alerts] == ["dns"]


def test_a_file_without_a_day_gets_one(tmp_path):
    shutil.copy(STORED / FILE, tmp_path)
    pool = Follower().tracker.detector.pool
    pairs = StateFile(tmp_path).load(pool)
    assert StateFile(tmp_path).day() is None
    save(tmp_path, AlertTracker(3600, 10, pairs), pool, 20_000)
    assert (StateFile(tmp_path).day(), StateFile(tmp_path).load(pool)) == (20_000, pairs)


def test_the_day_of_a_file_of_format_1_is_kept_and_its_findings_can_be_filtered(tmp_path):
    with closing(sqlite3.connect(shutil.copy(STORED / FILE, tmp_path))) as database:
        database.executescript("CREATE TABLE aged (only, day); INSERT INTO aged VALUES (1, 19675)")
    (tunnel,) = StateFile(tmp_path).select(FindingFilter(ip_network("10.0.0.9")), NOW).decoded().findings
    assert (tunnel.verdict, tunnel.status, StateFile(tmp_path).day()) == ("tunnel", "open", 19675)


def test_an_emptied_file_is_not_a_new_one(tmp_path):
    (tmp_path / FILE).touch()
    with pytest.raises(InputError, match="has lost its contents"):
        StateFile(tmp_path).load(Follower().tracker.detector.pool)
    assert (tmp_path / FILE).read_bytes() == b""


def test_changes_and_removals_are_saved_for_the_owner_alone(tmp_path):
    tracker, pool = AlertTracker(3600, 10), Follower().tracker.detector.pool
    for client in (1, 2):
        tracker.note(row(client=client), None)
    save(tmp_path, tracker, pool)
    list(tracker.release(NOW))
    tracker.forget(lambda pair: pair.finding.example.client_ip == "10.0.0.1")
    save(tmp_path, tracker, pool)
    (stored,) = StateFile(tmp_path).load(pool)
    assert ([stored.finding], stored.last_alerted) == (tracker.ranked(), "dns")
    assert (tmp_path / FILE).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("PRAGMA user_version = 3", "has format 3; this dohwatch reads formats up to 2"),
        ("UPDATE pairs SET json = '{}'", "cannot be used"),
        ("UPDATE pool SET tallies = x'93'", "cannot be used"),
        (None, "cannot be used"),
    ],
)
def test_a_newer_or_damaged_file_is_refused_and_left_alone(tmp_path, change, words):
    path = Path(shutil.copy(STORED / FILE, tmp_path))
    if change:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(change)
    else:
        path.write_bytes(b"not a database" * 100)
    before = path.read_bytes()
    with pytest.raises(InputError, match=words):
        StateFile(tmp_path).load(Follower().tracker.detector.pool)
    assert path.read_bytes() == before
