"""One finding for each client-server pair, and when it is worth an alert. Time is passed in."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from dohwatch.findings.result import Connection, Verdict
from dohwatch.findings.sample import SAMPLE_RECORDS

Severity = Literal["high", "medium", "low"]
Event = Literal["new", "escalated", "repeated"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)

MAX_PAIRS = 50_000  # of tunnels, and again of the others, so that a flood of one cannot push out the other
KEPT_S = 30 * 24 * 3600
_MINUTE_S = 60


class Pair(Struct, kw_only=True):
    """This is stored, so a new field needs a default."""

    id: str
    telling: Connection  # the connection that shows it best
    sample: bytes  # of that one's records
    vlan: int
    first_ts: float
    last_ts: float  # of evidence for its verdict
    connections: int = 0  # none if all have turned out to be something else
    tunnels: int = 0  # those of them that are tunnels
    told: Verdict | None = None  # by the last alert
    told_at: float = 0.0
    due: Event | None = None  # an alert that waits for the rate cap

    @property
    def severity(self) -> Severity:
        if self.telling.verdict == "tunnel":
            return "high"
        return "low" if self.telling.listed else "medium"


class Sighting(Struct):
    row: Connection
    sample: bytes
    segment: int  # as `Seen` has it
    vlan: int
    last_ts: float
    mid_stream: bool = False


def pair_id(row: Connection, segment: int) -> str:
    """The same on every agent and in every release. The server's name is no part: a client could vary it."""
    ends = f"{segment} {row.client_ip} {row.server_ip} {row.server_port} {row.target or ''}"
    return sha256(ends.encode()).hexdigest()[:16]


class Book:
    def __init__(
        self, quiet_s: float, per_minute: int, pairs: Iterable[Pair] = (), capacity: int = MAX_PAIRS
    ) -> None:
        self.changes = 0
        self.evictions = 0
        self.lost_alerts = 0  # pushed out with their pair while they waited
        self._quiet_s, self._per_minute, self._capacity = quiet_s, per_minute, capacity
        self._allowance, self._allowance_at = float(per_minute), 0.0
        self._tunnels: OrderedDict[str, Pair] = OrderedDict()  # both with the quietest first
        self._others: OrderedDict[str, Pair] = OrderedDict()
        self._due: dict[Severity, OrderedDict[str, Pair]] = {each: OrderedDict() for each in SEVERITIES}
        self._unsaved: dict[str, Pair | None] = {}
        for pair in sorted(pairs, key=lambda pair: pair.last_ts):
            self._file(pair)
        self._unsaved = {key: pair for key, pair in self._unsaved.items() if pair is None}

    @property
    def waiting(self) -> int:
        return sum(map(len, self._due.values()))

    def ranked(self) -> list[Pair]:
        """The findings by severity, and within one the latest first."""
        return sorted(self._findings(), key=lambda pair: SEVERITIES.index(pair.severity))

    def counts(self) -> Counter[Severity]:
        return Counter(pair.severity for pair in self._findings())

    def note(self, sighting: Sighting, before: Verdict | None, after: Verdict | None) -> None:
        """A connection that counted as `before` now counts as `after`. None is no finding."""
        row, key = sighting.row, pair_id(sighting.row, sighting.segment)
        pair = self._tunnels.get(key) or self._others.get(key)
        if pair is None:
            if after is None:
                return
            pair = Pair(id=key, telling=row, sample=b"", vlan=sighting.vlan, first_ts=row.ts, last_ts=row.ts)
        if before is None and after and pair.connections and _resumes(sighting, pair.telling):
            before = "dns" if after == "dns" else pair.telling.verdict
        # A count falls short if the pair was forgotten while this connection stayed open.
        pair.tunnels = max(pair.tunnels - (before == "tunnel"), 0) + (after == "tunnel")
        pair.connections = max(pair.connections - (before is not None), 0) + (after is not None)
        pair.tunnels = min(pair.tunnels, pair.connections)
        pair.first_ts = min(pair.first_ts, row.ts)
        if pair.telling.verdict == "tunnel" and not pair.tunnels and after is None:
            pair.telling = _as_dns(pair.telling)
        if not pair.connections or (pair.due == "escalated" and not pair.tunnels):
            pair.due = None
        if after == ("tunnel" if pair.tunnels else "dns"):
            pair.last_ts = max(pair.last_ts, sighting.last_ts)
            event = self._event(pair, after)
            _show(pair, sighting, afresh=bool(event and not pair.due) or pair.connections == 1)
            pair.due = event or pair.due
        self._file(pair)

    def forget(self, unwanted: Callable[[Pair], bool]) -> None:
        for pair in [pair for pair in (*self._tunnels.values(), *self._others.values()) if unwanted(pair)]:
            self._remove(pair.id)

    def release(self, now: float) -> Iterator[tuple[Pair, Event]]:
        """The alerts that the rate cap lets through now, the most severe first. The others wait."""
        earned = max(now - self._allowance_at, 0) * self._per_minute / _MINUTE_S
        self._allowance, self._allowance_at = min(self._allowance + earned, self._per_minute), now
        for due in self._due.values():
            while due and self._allowance >= 1:
                _, pair = due.popitem(last=False)
                event, pair.due = pair.due, None
                assert event is not None
                pair.told, pair.told_at = pair.telling.verdict, now
                self._allowance -= 1
                self._unsaved[pair.id] = pair
                yield pair, event

    def take_unsaved(self) -> dict[str, Pair | None]:
        """What has changed since the last call. None is a pair that is gone."""
        unsaved, self._unsaved = self._unsaved, {}
        return unsaved

    def _findings(self) -> Iterator[Pair]:
        shelves = self._tunnels, self._others
        return (pair for shelf in shelves for pair in reversed(shelf.values()) if pair.connections)

    def _event(self, pair: Pair, verdict: Verdict) -> Event | None:
        if pair.told is None:
            return "new"
        if verdict == "tunnel" and pair.told != "tunnel":
            return "escalated"
        return "repeated" if pair.last_ts >= pair.told_at + self._quiet_s else None

    def _file(self, pair: Pair) -> None:
        """Put a changed pair where it now belongs. A waiting alert keeps its place in its queue."""
        own, other = (self._tunnels, self._others) if pair.tunnels else (self._others, self._tunnels)
        other.pop(pair.id, None)
        own[pair.id] = self._unsaved[pair.id] = pair
        own.move_to_end(pair.id)
        wanted = pair.severity if pair.due else None
        for severity, due in self._due.items():
            if severity == wanted:
                due[pair.id] = pair
            else:
                due.pop(pair.id, None)
        self.changes += 1
        if len(own) > self._capacity:
            quietest = next(iter(own.values()))
            self.evictions += 1
            self.lost_alerts += quietest.due is not None
            self._remove(quietest.id)

    def _remove(self, key: str) -> None:
        for place in (self._tunnels, self._others, *self._due.values()):
            place.pop(key, None)
        self._unsaved[key] = None
        self.changes += 1


def _resumes(sighting: Sighting, counted: Connection) -> bool:
    """Whether it is the rest of a connection that was counted before a restart."""
    return sighting.mid_stream and sighting.row.community_id == counted.community_id


def _show(pair: Pair, sighting: Sighting, *, afresh: bool) -> None:
    """Let the sighting stand for the pair, unless a longer connection does and no alert is about this one."""
    row, shown = sighting.row, pair.telling
    same_verdict = row.verdict == shown.verdict
    if same_verdict and shown.sni and not row.sni:  # without its name, a known resolver would seem unknown
        return
    same = same_verdict and row.community_id == shown.community_id
    if same or afresh or not same_verdict or row.records >= min(shown.records, SAMPLE_RECORDS):
        pair.telling = row
        # A connection's later slices need not be like the one that gave it away.
        if not same or len(sighting.sample) > len(pair.sample):
            pair.sample = sighting.sample


def _as_dns(row: Connection) -> Connection:
    """For a pair whose only tunnel turned out not to be DNS, while its other connections are."""
    return replace(row, verdict="dns", reason="other connections of this pair look like DNS")
