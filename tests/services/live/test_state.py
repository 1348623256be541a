import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.json import encode

from dohwatch.alerts.book import Book
from dohwatch.findings.sample import records_of
from dohwatch.live.state import FILE, SavedPool, StateFile
from dohwatch_common.errors import InputError
from tests.flows.traffic import tls_connection
from tests.flows.wire import pcap
from tests.services.alerts.samples import NOW, sighting
from tests.services.live.following import DNS, Follower, by_size

STORED = Path(__file__).with_name("stored") / "format-1"


def save(folder, book, pool, day=None):
    changed = {key: pair and encode(pair) for key, pair in book.take_unsaved().items()}
    StateFile(folder).save(changed, SavedPool(pool.state(), day))


def test_a_file_of_format_1_gives_its_findings_and_its_evidence(tmp_path):
    """It holds twenty one-query connections to a.example, and a tunnel whose alert the rate cap held back."""
    shutil.copy(STORED / FILE, tmp_path)
    follower = Follower(by_size)
    book = Book(3600, 10, StateFile(tmp_path).load(follower.tracker.judge.pool))
    assert [(pair.severity, pair.connections) for pair in book.ranked()] == [("high", 1), ("medium", 20)]
    assert records_of(book.ranked()[0].sample) == ([80, -200], [0, 9])
    assert [(pair.severity, event) for pair, event in book.release(NOW)] == [("high", "new")]
    follower.follow(pcap(tls_connection(DNS, client=("10.0.0.7", 1), sni="a.example")))
    assert [row.verdict for _, row in follower.alerts] == ["dns"]


def test_a_file_without_a_day_gets_one_and_stays_format_1(tmp_path):
    shutil.copy(STORED / FILE, tmp_path)
    pool = Follower().tracker.judge.pool
    pairs = StateFile(tmp_path).load(pool)
    assert StateFile(tmp_path).day() is None
    save(tmp_path, Book(3600, 10, pairs), pool, 20_000)
    assert (StateFile(tmp_path).day(), StateFile(tmp_path).load(pool)) == (20_000, pairs)


def test_changes_and_removals_are_saved_for_the_owner_alone(tmp_path):
    book, pool = Book(3600, 10), Follower().tracker.judge.pool
    for client in (1, 2):
        book.note(sighting(client=client), None, "dns")
    save(tmp_path, book, pool)
    list(book.release(NOW))
    book.forget(lambda pair: pair.telling.client_ip == "10.0.0.1")
    save(tmp_path, book, pool)
    assert StateFile(tmp_path).load(pool) == book.ranked()
    assert [pair.told for pair in book.ranked()] == ["dns"]
    assert (tmp_path / FILE).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("PRAGMA user_version = 2", "has format 2; this dohwatch reads format 1"),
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
        StateFile(tmp_path).load(Follower().tracker.judge.pool)
    assert path.read_bytes() == before
