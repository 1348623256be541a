"""Judges connections while they are open, so that findings are what a scan would give if it ended now."""

from collections import Counter, OrderedDict
from collections.abc import Callable

import numpy as np
from msgspec import Struct

from dohwatch.detect.detector import Detector, Server
from dohwatch.detect.excerpt import pack_each
from dohwatch.detect.finding import Counted
from dohwatch.detect.result import FOUND, Connection, Verdict
from dohwatch.detect.sample import join_samples, samples_of
from dohwatch.detect.scored import EarlierSlices, LoneConnection, Mask, ScoredConnections
from dohwatch.detect.verdicts import SUSPICION
from dohwatch.monitor.alerts.tracker import AlertTracker
from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.slices import Flag, Slices
from dohwatch_models.evidence import Evidence
from dohwatch_models.features import Ints

# A client's first few exchanges with an API can look like DNS. So a verdict that is near the threshold
# becomes a finding only if it still holds this much later.
CONFIRM_AFTER_S = 10.0
MAX_KEPT, MAX_KEPT_A_SERVER = 20_000, 64  # ended connections, whose verdicts later ones may change
DAY_S = 24 * 3600
KEPT_S = 7 * DAY_S

FLAWS = (Flag.GAPS, Flag.ONE_WAY, Flag.SNAPPED, Flag.EVICTED)
_ANY_FLAW = sum(flaw.value for flaw in FLAWS)


class _Candidate(Struct, gc=False):
    """A connection that may be or become a finding, as it was last seen and pooled."""

    row: LoneConnection
    verdict: Verdict | None = None
    counted: Counted | None = None  # in its finding
    found_at: float | None = None  # since when its verdict has been DNS
    records: bytes = b""  # of its longest slice, or of the latest among equals


class _Open(Struct, gc=False):
    filled: EarlierSlices | None = None
    flaws: int = 0  # that have been counted
    candidate: _Candidate | None = None


class ConnectionTracker:
    """`suspect` is given each found or suspected row, after the key of its server."""

    def __init__(
        self,
        detector: Detector,
        alerts: AlertTracker,
        max_open: int,
        day: int | None = None,
        suspect: Callable[[bytes, Connection], None] | None = None,
    ) -> None:
        """`day`, counted from 1970, is the one up to which the detector's pool has aged."""
        self.detector, self.day = detector, day
        self.connections = self.pooled = 0
        self.flawed: Counter[Flag] = Counter()
        self._alerts, self._max_open, self._suspect = alerts, max_open, suspect
        self._open: OrderedDict[int, _Open] = OrderedDict()
        self._by_server: OrderedDict[bytes, dict[int, _Candidate]] = OrderedDict()
        self._kept = 0
        self._unconfirmed: OrderedDict[int, tuple[float, _Candidate]] = OrderedDict()  # with when it is due

    def add(self, slices: Slices, unfilled: Mask, evidence: Evidence, now: float) -> None:
        """`evidence` is that of each slice alone. An `unfilled` slice will be replaced by a longer one."""
        rows = ScoredConnections.of(slices, evidence, self.detector.rule.model)
        filled = ~(unfilled | slices.facts["last"])  # few, and their records do not come again
        _add_samples(rows, slices.flows, np.flatnonzero(filled))
        self._follow(rows, unfilled)
        may_find = self.detector.may_find(rows).tolist()
        numbers, states = slices.facts["connection"].tolist(), {}
        for number, at in {number: at for at, number in enumerate(numbers)}.items():  # its latest slice
            state = self._open.get(number)
            if may_find[at] or (state and state.candidate):
                states[at] = state
        chosen = np.array(list(states), np.int64)
        _add_samples(rows, slices.flows, chosen[~filled[chosen]])
        changed, outdated = [], []
        latest = rows.apart(chosen), pack_each(slices.flows.take(chosen))
        for state, row, records in zip(states.values(), *latest, strict=True):
            if candidate := state and state.candidate:
                outdated.append(candidate.row)
                candidate.row = row
            else:
                candidate = _Candidate(row)
            if len(records) >= len(candidate.records):
                candidate.records = records
            if state:
                state.candidate = candidate
            changed.append(candidate)
        for number in slices.facts["connection"][slices.facts["last"]].tolist():
            self._open.pop(number, None)
        while len(self._open) > self._max_open:  # their last slices were skipped
            self._open.popitem(last=False)
        if outdated:
            self.detector.withdraw(ScoredConnections.together(outdated))
        if changed:
            self._pool_and_judge(changed, now)

    def settle(self, now: float) -> None:
        """Report the verdicts that have held for long enough."""
        due = []
        while self._unconfirmed and next(iter(self._unconfirmed.values()))[0] <= now:
            due.append(self._unconfirmed.popitem(last=False)[1][1])
        self._judge(due, now)

    def prove(self, server: bytes, now: float) -> None:
        """It has answered a DNS query, which settles its earlier connections too."""
        self.detector.prove(server)
        self._judge(list(self._by_server.get(server, {}).values()), now)

    def age(self, ts: float) -> None:
        """Once a day, let old evidence fade. `ts` is in seconds since 1970."""
        day, before = int(ts // DAY_S), self.day
        self.day = day
        if before is None or day <= before:
            return
        self.detector.pool.fade(day - before)
        for kept in self._by_server.values():
            for number in [at for at, each in kept.items() if each.row.last_ts < ts - KEPT_S]:
                del kept[number]
                self._kept -= 1

    def _follow(self, rows: ScoredConnections, unfilled: Mask) -> None:
        """Count connections and their flaws, and make each row stand for its connection so far."""
        facts = rows.facts
        # The answer to an open connection may yet come.
        flags = facts["flags"] & np.where(unfilled, _ANY_FLAW & ~Flag.ONE_WAY.value, _ANY_FLAW)
        columns = facts["connection"].tolist(), facts["last"].tolist(), unfilled.tolist(), flags.tolist()
        for at, (number, last, comes_again, flaws) in enumerate(zip(*columns, strict=True)):
            state = self._open.get(number)
            if flaws:
                self.flawed.update(Flag(flaws & ~state.flaws if state else flaws))
            if state:
                self._open.move_to_end(number)
            else:
                self.connections += 1
                if last:
                    continue
                state = self._open[number] = _Open()
            state.flaws |= flaws
            if state.filled or not (comes_again or last):
                so_far = rows.carry_on(at, state.filled)
                state.filled = state.filled if comes_again else so_far

    def _pool_and_judge(self, changed: list[_Candidate], now: float) -> None:
        rows = ScoredConnections.together([each.row for each in changed])
        servers = self.detector.servers_of(rows)
        self.detector.observe(rows, servers)
        self.pooled += len(changed)
        before, earlier = [each.verdict for each in changed], {}
        self._judge_rows(changed, rows, servers, now)
        columns = rows.facts["server_ip"].tolist(), servers, rows.facts["connection"].tolist()
        for address, server, number, candidate, was in zip(*columns, changed, before, strict=True):
            kept = self._keep(server.key(address), number, candidate)
            # A change of mind about one connection may hold for the server's earlier ones too.
            if len(kept) > 1:
                neighbour = next(each for each in reversed(kept.values()) if each is not candidate)
                if _rank(candidate.verdict) != _rank(was or neighbour.verdict):
                    earlier.update(kept)
        self._judge(list(earlier.values()), now)

    def _judge(self, candidates: list[_Candidate], now: float) -> None:
        if candidates:
            rows = ScoredConnections.together([each.row for each in candidates])
            self._judge_rows(candidates, rows, self.detector.servers_of(rows), now)

    def _judge_rows(
        self, candidates: list[_Candidate], rows: ScoredConnections, servers: list[Server], now: float
    ) -> None:
        detector = self.detector
        columns = candidates, rows, servers, detector.early_decisions(rows, servers)
        for candidate, connection, server, (decision, sure) in zip(*columns, strict=True):
            candidate.verdict, before = decision[0], candidate.counted
            found = candidate.verdict in FOUND
            if self._suspect and (found or decision[-1] is SUSPICION):
                self._suspect(server.key(connection.server_ip), detector.row(connection, decision, server))
            if not found:
                candidate.found_at = None
                self._unconfirmed.pop(connection.id, None)
            elif candidate.found_at is None:
                candidate.found_at = now
            due = (
                now if sure or before or candidate.found_at is None else candidate.found_at + CONFIRM_AFTER_S
            )
            if now < due and len(self._unconfirmed) < MAX_KEPT:
                self._unconfirmed.setdefault(connection.id, (due, candidate))
                continue
            if not (found or before):
                continue
            # An open connection's verdict is not taken back, or one near the threshold would come and go.
            if before and connection.id in self._open and _rank(candidate.verdict) < _rank(before.verdict):
                continue
            mid_stream = bool(connection.flags & Flag.MID_STREAM.value)
            row = detector.row(connection, decision, server)
            candidate.counted = self._alerts.note(
                row, before, mid_stream=mid_stream, records=candidate.records
            )

    def _keep(self, server: bytes, number: int, candidate: _Candidate) -> dict[int, _Candidate]:
        kept = self._by_server.pop(server, {})
        self._kept -= len(kept)
        kept.pop(number, None)
        kept[number] = candidate
        if len(kept) > MAX_KEPT_A_SERVER:
            del kept[next(iter(kept))]
        self._by_server[server] = kept
        self._kept += len(kept)
        while self._kept > MAX_KEPT:
            self._kept -= len(self._by_server.popitem(last=False)[1])
        return kept


def _add_samples(rows: ScoredConnections, flows: FlowBatch, chosen: Ints) -> None:
    if len(chosen):
        for at, sample in zip(chosen.tolist(), samples_of(flows.take(chosen)), strict=True):
            rows.samples[at] = join_samples(rows.samples[at], sample)


def _rank(verdict: Verdict | None) -> int:
    return 2 if verdict == "tunnel" else 1 if verdict == "dns" else 0
