import asyncio
import io
import sqlite3
import stat
from itertools import count
from pathlib import Path
from random import Random
from shutil import copytree

import numpy as np
import pytest

from dohwatch.detect.names import Resolvers
from dohwatch.federation.flow_store import labels, rate_limit, store
from dohwatch.federation.flow_store.labels import read_labelled
from dohwatch.federation.flow_store.recorder import RECORDS_KEPT, FlowRecorder
from dohwatch.federation.flow_store.store import Ends
from dohwatch.federation.sources import STORE_SENSITIVITY
from dohwatch.runtime.process import background
from dohwatch_common.errors import InputError
from dohwatch_flows.flow import Flow
from dohwatch_flows.meter import Meter
from tests.flows.traffic import tls_connection
from tests.flows.wire import merged, pcap

STORED = Path(__file__).parent / "format-1"
DOWNLOAD = [-16_000] * 5
RESOLVERS = Resolvers(["own.example"])


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "flows"


@pytest.fixture
def recorder(folder):
    return FlowRecorder(folder, 400, lambda: RESOLVERS, clock=count().__next__)


def flow(mark, rest=(-200,), **fields):
    """`mark` is its first size, by which the tests know it again."""
    return Flow(sizes=[mark, *rest], **fields)


def settle(recorder):
    async def briefly():
        async with background(recorder.run()):
            await asyncio.sleep(0)

    asyncio.run(briefly())


def post(recorder, *flows):
    recorder.add_flows(flows)
    settle(recorder)


def found(folder):
    rows = read_labelled(folder)
    marks = rows.flows.sizes[rows.flows.offsets[:-1]].tolist()
    kinds = np.select(
        [rows.tunnel, rows.tunnel_known, rows.dns, rows.borrowed],
        ["tunnel", "plain dns", "dns", "borrowed"],
        "other",
    )
    assert len(set(marks)) == len(marks)
    return dict(zip(marks, kinds.tolist(), strict=True))


def slices_of(packets):
    meter = Meter()
    return [*meter.read(io.BytesIO(pcap(packets))), *meter.finish()]


def test_names_and_large_objects_label_and_nothing_else_does(recorder, folder):
    post(
        recorder,
        flow(101, sni="DNS.google."),
        flow(102, sni="a.own.example"),
        flow(103, DOWNLOAD, sni="cdn.example"),
        flow(104, sni="cdn.example"),
        flow(105, DOWNLOAD),
        flow(106),
        flow(107, sni="private.example"),
        flow(108, DOWNLOAD, sni="dns.google"),
        flow(109, sni="cdn.example", alpn="dot"),
        flow(110, [-16_000, 300] * 5, sni="many-answers.example"),
        flow(111, DOWNLOAD, sni="cloudflare-ech.com"),
        flow(112, sni="cloudflare-ech.com"),
        flow(113, [-1200, -1200, 40] * 30, transport="quic"),
    )
    assert found(folder) == {
        101: "dns",
        102: "dns",
        104: "borrowed",
        **dict.fromkeys([103, 105, 111, 113], "other"),
    }
    assert labels.tally(folder)[labels.UNLABELLED] == 6


def test_a_name_borrowed_on_another_address_borrows_no_label(recorder, folder):
    def connection(port, sizes, address):
        return tls_connection(sizes, sni="cdn.example", client=("10.0.0.1", port), server=(address, 443))

    site, other = "192.0.2.1", "192.0.2.2"
    packets = merged(
        connection(50001, [101, *DOWNLOAD], site),
        connection(50002, [102, -99], site),
        connection(50003, [103, -99], other),
    )
    recorder.add_capture(slices_of(packets))
    assert found(folder) == {101: "other", 102: "borrowed"}


def test_the_latest_correction_wins_for_flows_kept_and_to_come_until_it_is_withdrawn(recorder, folder):
    post(
        recorder, flow(101, sni="dns.google", server_port=443), flow(102, sni="dns.google", server_port=8443)
    )
    broad = store.correct(folder, "dns", Ends(sni="dns.google"))
    narrow = store.correct(folder, "tunnel", Ends(sni="dns.google", server_port=8443))
    assert (broad.connections, narrow.connections) == (2, 1)
    post(
        recorder, flow(103, sni="dns.google", server_port=8443), flow(104, sni="b.example", server_port=8443)
    )
    assert found(folder) == {101: "plain dns", 102: "tunnel", 103: "tunnel"}
    store.withdraw(folder, narrow.number)
    assert set(found(folder).values()) == {"plain dns"}
    store.correct(folder, None, Ends(server_port=443))
    store.withdraw(folder, broad.number)
    assert found(folder) == {102: "dns", 103: "dns"}


def test_a_connection_is_one_row_however_long_it_is_and_however_often_it_comes(recorder, folder):
    sizes = [size for turn in range(300) for size in (100 + turn, -200)]
    packets = tls_connection(sizes, sni="dns.google")
    for slices in slices_of(packets):
        recorder.add_slices(slices)
    settle(recorder)
    recorder.add_capture(slices_of(packets))
    times_ms = [10.0 * record for record in range(len(sizes))]
    post(
        recorder,
        Flow("7.0", sizes=sizes[:256], times_ms=times_ms[:256], sni="dns.google"),
        Flow("7.1", sizes=sizes[256:512], times_ms=times_ms[:256], sni="dns.google"),
    )
    flows = read_labelled(folder).flows
    assert (len(flows), recorder.kept) == (1, 1)
    assert flows.sizes.tolist() == sizes[:RECORDS_KEPT]
    assert flows.times_ms == pytest.approx(times_ms[:RECORDS_KEPT], abs=0.01)


def test_a_connection_that_runs_through_rotated_captures_is_one_row(recorder, folder):
    for part in range(3):
        packets = tls_connection([101 + part, *DOWNLOAD], handshake=not part, closes=False)
        recorder.add_capture(slices_of(packets))
    assert found(folder) == {101: "other"}
    post(recorder, *(flow(mark, DOWNLOAD, id="1.0", community_id="1:same") for mark in (201, 202)))
    assert found(folder) == {101: "other", 201: "other"}


def test_the_store_is_bounded_and_browsing_does_not_push_resolvers_out(recorder, folder):
    post(recorder, flow(101, sni="dns.google"))
    sizes = []
    for turn in range(12):
        marks = range(1000 + 300 * turn, 1300 + 300 * turn)
        post(
            recorder,
            *(flow(mark, DOWNLOAD if mark % 2 else [-9], sni=f"site{mark}.example") for mark in marks),
        )
        sizes.append((folder / store.FILE).stat().st_size)
    assert labels.tally(folder).total() == 201
    assert list(found(folder)) == [101, *marks[101::2]]
    assert sizes[-1] <= 1.1 * sizes[2]
    assert b"site1001.example" not in (folder / store.FILE).read_bytes()


def test_what_comes_too_fast_is_skipped_and_counted(folder):
    recorder = FlowRecorder(folder, 400, Resolvers, clock=lambda: 0)
    for marks in range(100, 110), range(110, rate_limit.A_SECOND + 140), range(5000, 5010):
        recorder.add_flows([flow(mark) for mark in marks])
    settle(recorder)
    assert (recorder.kept, recorder.skipped) == (rate_limit.A_SECOND, 50)


def kept_of(folder, seconds):
    """The labelled rows after each second's flows, in a store that is soon full."""
    store.create(folder)
    store.correct(folder, "tunnel", Ends(server_port=8443))
    now, states = [0], []
    for now[0], flows in enumerate(seconds):
        if now[0] in (0, 13):  # with a restart on the way
            recorder = FlowRecorder(folder, 4 * 12, lambda: RESOLVERS, clock=lambda: now[0])
        post(recorder, *flows)
        states.append(set(found(folder)))
    assert recorder.skipped
    return states


def of_kind(mark, kind):
    fields = {"resolver": {"sni": "dns.google"}, "corrected": {"sni": "dns.google", "server_port": 8443}}
    return flow(mark, DOWNLOAD) if kind == "large" else flow(mark, **fields[kind])


@pytest.mark.parametrize("kind", ["resolver", "large", "corrected"])
@pytest.mark.parametrize("comes_in", [[12], [11, 12, 13]], ids=["once", "again and again"])
def test_one_more_connection_changes_two_rows_of_a_store_that_is_skipping(
    tmp_path, monkeypatch, kind, comes_in
):
    monkeypatch.setattr(rate_limit, "A_SECOND", 4)
    random, marks = Random(0), count(1000)
    kinds = ["resolver", "large", "corrected"]
    seconds = [[of_kind(next(marks), random.choice(kinds)) for _ in range(18)] for _ in range(15)]
    more = [[of_kind(99, kind)] * (second in comes_in) + flows for second, flows in enumerate(seconds)]
    states = zip(kept_of(tmp_path / "a", seconds), kept_of(tmp_path / "b", more), strict=True)
    assert max(len(without ^ with_it) for without, with_it in states) == STORE_SENSITIVITY


def test_only_its_owner_can_read_the_store(recorder, folder):
    with store.opened(folder):
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())}
    assert modes == {"flows": 0o700, **{store.FILE + end: 0o600 for end in ("", "-wal", "-shm")}}


def test_a_store_that_breaks_costs_flows_but_raises_nothing(recorder, folder, caplog):
    (folder / store.FILE).write_bytes(b"not a database" * 100)
    post(recorder, flow(101))
    post(recorder, flow(102))
    assert (recorder.kept, recorder.skipped, len(caplog.records)) == (0, 2, 1)


def test_a_store_of_format_1_is_read_and_added_to(folder):
    copytree(STORED, folder)
    post(FlowRecorder(folder, 400, Resolvers), flow(106, sni="tunnel.example"))
    assert found(folder) == {101: "dns", 102: "other", 103: "borrowed", 104: "tunnel", 106: "tunnel"}
    flows = read_labelled(folder).flows
    assert (flows.sizes[:2].tolist(), flows.times_ms[:2].tolist()) == ([101, -200], [0, 12.5])


def test_another_format_is_refused_and_left_as_it_is(folder):
    copytree(STORED, folder)
    database = sqlite3.connect(folder / store.FILE)
    database.execute("PRAGMA user_version = 2")
    database.close()
    before = (folder / store.FILE).read_bytes()
    for use in (read_labelled, store.create):
        with pytest.raises(InputError, match="has format 2"):
            use(folder)
    assert (folder / store.FILE).read_bytes() == before
