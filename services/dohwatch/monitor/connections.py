"""Judges connections while they are open, so that findings are what a scan would give if it ended now."""

from collections import Counter, OrderedDict, deque
from collections.abc import Hashable

import numpy as np
from msgspec import Struct

from dohwatch.detect.detector import Detector
from dohwatch.detect.finding import Counted
from dohwatch.detect.result import FOUND
from dohwatch.detect.sample import SAMPLE_RECORDS, sample_of
from dohwatch.detect.scored import Mask, ScoredConnections
from dohwatch.monitor.alerts.tracker import AlertTracker
from dohwatch_flows.slices import Flag, Slices
from dohwatch_models.evidence import Evidence, Scores, joined

# A connection enters the pool once: when it ends, fills a slice, or has been quiet for this long. Its end
# alone would be too late, since browsers keep idle connections and QUIC's end cannot be seen.
SETTLED_AFTER_S = 10.0
MAX_UNDECIDED, MAX_UNDECIDED_A_SERVER = 20_000, 64
DAY_S = 24 * 3600
UNDECIDED_KEPT_S = 7 * DAY_S
FLAWS = (Flag.GAPS, Flag.ONE_WAY, Flag.SNAPPED, Flag.EVICTED)

_ANY_FLAW = sum(flaw.value for flaw in FLAWS)


class _Open(Struct, gc=False):
    filled: Scores | None = None  # the evidence of its full slices
    latest: int = 0  # the number of the batch that last had it
    pooled: bool = False
    flaws: int = 0  # that have been counted
    counted: Counted | None = None  # in its finding
    candidate: bool = False  # whether it has ever looked as if it could be a finding


class ConnectionTracker:
    def __init__(
        self, detector: Detector, alerts: AlertTracker, max_open: int, day: int | None = None
    ) -> None:
        """`day`, counted from 1970, is the one up to which the detector's pool has aged."""
        self.detector, self.day = detector, day
        self.connections = self.pooled = 0
        self.flawed: Counter[Flag] = Counter()
        self._alerts = alerts
        self._max_open = max_open
        self._open: OrderedDict[int, _Open] = OrderedDict()
        self._batches = 0
        self._unsettled: deque[tuple[float, int, ScoredConnections]] = deque()
        # By server: connections that later ones may yet show to be DNS.
        self._undecided: OrderedDict[Hashable, dict[int, ScoredConnections]] = OrderedDict()
        self._undecided_count = 0

    def add(self, slices: Slices, unfilled: Mask, evidence: Evidence, now: float) -> None:
        """`evidence` is that of each slice alone, and is changed into that of its connection so far.

        An `unfilled` slice comes again, so the next one replaces its evidence.
        """
        self._batches += 1
        facts, flows = slices.facts, slices.flows
        ripe, judged = self._follow(slices, unfilled, evidence)
        connections = ScoredConnections.of(slices, evidence)
        self._pool(connections.take(ripe))
        if (unsettled := unfilled & (facts["slice"] == 0) & (evidence["records"] > 0)).any():
            self._unsettled.append((now + SETTLED_AFTER_S, self._batches, connections.take(unsettled)))

        may_find = self.detector.may_find(connections)
        chosen = may_find | judged
        for at in np.flatnonzero(chosen).tolist():
            end = flows.offsets[at + 1]
            latest = slice(max(flows.offsets[at], end - SAMPLE_RECORDS), end)
            connections.samples[at] = sample_of(flows.sizes[latest], flows.times_ms[latest])
        self._judge(connections.take(chosen), may_find[chosen].tolist())
        for connection in facts["connection"][facts["last"]].tolist():
            self._open.pop(connection, None)
        while len(self._open) > self._max_open:  # their last slices were skipped
            self._open.popitem(last=False)

    def settle(self, now: float) -> None:
        """Pool the open connections that have gone quiet."""
        while self._unsettled and self._unsettled[0][0] <= now:
            _, batch, connections = self._unsettled.popleft()
            quiet = np.zeros(len(connections), np.bool_)
            for at, state in enumerate(map(self._open.get, connections.facts["connection"].tolist())):
                if state and state.latest == batch and not state.pooled:
                    quiet[at] = state.pooled = True
            self._pool(connections.take(quiet))

    def age(self, ts: float) -> None:
        """Once a day, let old evidence fade. `ts` is in seconds since 1970."""
        day, before = int(ts // DAY_S), self.day
        self.day = day
        if before is None or day <= before:
            return
        self.detector.pool.fade(range(before, day))
        for server, waiting in list(self._undecided.items()):
            for number, one in list(waiting.items()):
                if one.facts["last_ts"][0] < ts - UNDECIDED_KEPT_S:
                    self._set_undecided(server, number, None)

    def _follow(self, slices: Slices, unfilled: Mask, evidence: Evidence) -> tuple[Mask, Mask]:
        """Which rows are to be pooled now, and which are of connections that may have been judged before."""
        facts = slices.facts
        ripe, judged = ~unfilled, np.zeros(len(slices), np.bool_)
        # The answer to an open connection may yet come.
        flags = facts["flags"] & np.where(unfilled, _ANY_FLAW & ~Flag.ONE_WAY.value, _ANY_FLAW)
        columns = facts["connection"].tolist(), facts["last"].tolist(), unfilled.tolist(), flags.tolist()
        for at, (connection, last, comes_again, flaws) in enumerate(zip(*columns, strict=True)):
            state = self._open.get(connection)
            if flaws:
                self.flawed.update(Flag(flaws & ~state.flaws if state else flaws))
            if state:
                self._open.move_to_end(connection)
                judged[at] = state.candidate or state.latest == self._batches
                ripe[at] &= not state.pooled
            else:
                self.connections += 1
                if last:
                    continue
                state = self._open[connection] = _Open()
            if state.filled:
                evidence[at] = joined(state.filled, Scores._make(evidence[at].item()))
            if not comes_again:
                state.filled, state.pooled = Scores._make(evidence[at].item()), True
            state.latest, state.flaws = self._batches, state.flaws | flaws
        return ripe, judged

    def _pool(self, connections: ScoredConnections) -> None:
        self.pooled += len(connections)
        candidates = connections.take(self.detector.observe(connections))
        for server in {self.detector.server_of(each).key for each in candidates} & self._undecided.keys():
            waiting = list(self._undecided[server].values())
            # What the pool says of a server holds for them all, so one shows whether it has changed its mind.
            if next(self.detector.decide(waiting[-1]))[1][0] in FOUND:
                self._judge(ScoredConnections.joining(waiting), [True] * len(waiting))

    def _judge(self, connections: ScoredConnections, candidates: list[bool]) -> None:
        detector, ended = self.detector, connections.facts["last"].tolist()
        for at, (connection, decision) in enumerate(detector.decide(connections)):
            state, server = self._open.get(connection.id), detector.server_of(connection)
            before, found = state.counted if state else None, decision[0] in FOUND
            if state:
                state.candidate = True
            waits = candidates[at] and not (found or before or server.names.relay)
            self._set_undecided(server.key, connection.id, connections.only(at) if waits else None)
            if not (found or before):
                continue
            # A verdict is taken back only when the connection ends, or one near the line would come and go.
            if before and not ended[at] and decision[0] not in FOUND[: FOUND.index(before.verdict) + 1]:
                continue
            mid_stream = bool(connection.flags & Flag.MID_STREAM.value)
            counted = self._alerts.note(detector.row(connection, decision), before, mid_stream=mid_stream)
            if state:
                state.counted = counted

    def _set_undecided(self, server: Hashable, number: int, connection: ScoredConnections | None) -> None:
        waiting = self._undecided.pop(server, {})
        self._undecided_count -= len(waiting)
        waiting.pop(number, None)
        if connection:
            waiting[number] = connection
        if len(waiting) > MAX_UNDECIDED_A_SERVER:
            del waiting[next(iter(waiting))]
        if waiting:
            self._undecided[server] = waiting
            self._undecided_count += len(waiting)
        while self._undecided_count > MAX_UNDECIDED:
            self._undecided_count -= len(self._undecided.popitem(last=False)[1])
