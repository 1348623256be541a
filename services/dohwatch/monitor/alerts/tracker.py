"""The findings of watched traffic, and when each is worth an alert. Time is passed in."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from msgspec import Struct

from dohwatch.detect.finding import SEVERITIES, Counted, Finding, Severity, finding_id
from dohwatch.detect.marks import Marks
from dohwatch.detect.result import FOUND, Connection, Verdict

Event = Literal["new", "escalated", "repeated", "reopened", "retracted"]

MAX_PAIRS = 50_000  # of tunnels, and again of the others, so that a flood of one cannot push out the other
KEPT_S = 30 * 24 * 3600
_MINUTE_S = 60


class PendingAlert(Struct):
    """It waits for the rate cap."""

    event: Event
    severity: Severity  # for a retraction, that of the alert which it takes back
    row: Connection  # the connection behind it


class TrackedFinding(Struct):
    """This is stored, so a new field needs a default."""

    finding: Finding
    last_ts: float  # of any of its connections
    last_alerted: Verdict | None = None
    last_alerted_at: float = 0.0
    pending: PendingAlert | None = None


class AlertTracker:
    def __init__(
        self,
        quiet_s: float,
        per_minute: int,
        stored: Iterable[TrackedFinding] = (),
        capacity: int = MAX_PAIRS,
    ) -> None:
        self.marks = Marks()
        self.evictions = 0
        self.lost_alerts = 0  # pushed out with their finding while they waited
        self._quiet_s, self._per_minute, self._capacity = quiet_s, per_minute, capacity
        self._allowance, self._allowance_at = float(per_minute), 0.0
        self._tunnels: OrderedDict[str, TrackedFinding] = OrderedDict()  # both with the quietest first
        self._others: OrderedDict[str, TrackedFinding] = OrderedDict()
        self._pending: dict[Severity, dict[str, TrackedFinding]] = {each: {} for each in SEVERITIES}
        self._unsaved: dict[str, TrackedFinding | None] = {}
        self._unsaved_alerts: set[str] = set()  # the findings that have had a new one since `take_unsaved`
        for tracked in sorted(stored, key=lambda tracked: tracked.last_ts):
            self._file(tracked)
        self._unsaved = {key: tracked for key, tracked in self._unsaved.items() if tracked is None}

    @property
    def waiting(self) -> int:
        return sum(map(len, self._pending.values()))

    def ranked(self) -> list[Finding]:
        """The findings by severity, and within one the latest first."""
        latest_first = (each for kind in (self._tunnels, self._others) for each in reversed(kind.values()))
        findings = (tracked.finding for tracked in latest_first if tracked.finding.periods)
        return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))

    def note(
        self, row: Connection, before: Counted | None, *, mid_stream: bool = False, records: bytes = b""
    ) -> Counted | None:
        """Take in the latest on a connection. Returns how it now counts: the next call's `before`.

        `records` are for the finding to keep, as `pack_records` gives them.
        """
        key, found = finding_id(row), row.verdict in FOUND and not row.allowed
        tracked = self._tunnels.get(key) or self._others.get(key)
        if tracked is None:
            if not found:
                return None
            tracked = TrackedFinding(Finding(key), row.last_ts)
        finding, severity = tracked.finding, tracked.finding.severity if tracked.finding.periods else None
        if found:
            if mid_stream and not before:
                before = _counted_before_restart(finding, row)
            finding.add(row, before)
            if records:
                finding.keep_records(row, records)
            tracked.last_ts = max(tracked.last_ts, row.last_ts)
        elif before:
            finding.remove(row.community_id, before)
        waited = tracked.pending
        self._update_alert(tracked, row, severity)
        if tracked.pending and not (waited and waited.row.verdict == tracked.pending.row.verdict):
            self._unsaved_alerts.add(key)
        self._file(tracked)
        return Counted.of(row) if found else None

    def forget(self, unwanted: Callable[[TrackedFinding], bool]) -> None:
        for tracked in [each for each in (*self._tunnels.values(), *self._others.values()) if unwanted(each)]:
            self._remove(tracked.finding.id)

    def expire(self, now: float) -> None:
        """Forget what has long been quiet, but no tunnel that nobody has dealt with.

        A false finding stays too: it falls quiet once a model has learned it, and the next must learn it too.
        """

        def expired(each: TrackedFinding) -> bool:
            if each.last_ts >= now - KEPT_S or self.marks.says_false(each.finding, now):
                return False
            return "tunnel" not in each.finding.periods or self.marks.closes(each.finding, now)

        self.forget(expired)

    def may_release(self, now: float) -> bool:
        earned = max(now - self._allowance_at, 0) * self._per_minute / _MINUTE_S
        self._allowance, self._allowance_at = min(self._allowance + earned, self._per_minute), now
        return self._allowance >= 1 and self.waiting > 0

    def is_urgent(self, now: float) -> bool:
        """Whether to release at once. Behind the rate cap only a tunnel is worth a save of its own."""
        return self.may_release(now) and (self.waiting <= self._allowance or bool(self._pending["high"]))

    def release(self, now: float, *, saved_only: bool = False) -> Iterator[tuple[Finding, PendingAlert]]:
        """The alerts that the rate cap lets through now, the most severe first. The others wait.

        With `saved_only`, so does one that `take_unsaved` has not given out yet, and all behind it.
        """
        for queue in self._pending.values():
            while queue and self.may_release(now):
                if saved_only and next(iter(queue)) in self._unsaved_alerts:
                    return
                tracked = queue.pop(next(iter(queue)))
                finding, alert, tracked.pending = tracked.finding, tracked.pending, None
                assert alert is not None
                self._unsaved[finding.id] = tracked
                if alert.event != "retracted" and self.marks.closes(finding, now):  # marked while it waited
                    continue
                tracked.last_alerted = finding.verdict if finding.periods else None
                tracked.last_alerted_at = now
                self._allowance -= 1
                yield finding, alert

    def take_unsaved(self) -> dict[str, TrackedFinding | None]:
        """What has changed since the last call. None is a finding that is gone."""
        unsaved, self._unsaved, self._unsaved_alerts = self._unsaved, {}, set()
        return unsaved

    def _update_alert(
        self, tracked: TrackedFinding, row: Connection, severity_before: Severity | None
    ) -> None:
        finding, alerted, pending = tracked.finding, tracked.last_alerted, tracked.pending
        verdict = finding.verdict if finding.periods else None
        if alerted and verdict not in FOUND[: FOUND.index(alerted) + 1]:
            if not (pending and pending.event == "retracted") and not row.allowed:
                tracked.pending = PendingAlert("retracted", severity_before or "medium", row)
            return
        if pending and (pending.event == "retracted" or pending.row.verdict != verdict):
            tracked.pending = None
        event: Event
        if verdict is None:
            return
        if self.marks.closes(finding, row.last_ts):
            tracked.pending = None
            return
        if alerted is None:
            event = "new"
        elif verdict != alerted:
            event = "escalated"
        elif row.verdict != verdict:
            return
        elif self.marks.handled_at(finding, row.last_ts) > tracked.last_alerted_at:
            event = "reopened"
        elif row.last_ts >= tracked.last_alerted_at + self._quiet_s:
            event = "repeated"
        else:
            return
        behind = row if event in ("repeated", "reopened") else finding.example
        tracked.pending = PendingAlert(event, finding.severity, behind)

    def _file(self, tracked: TrackedFinding) -> None:
        """Put a changed finding where it now belongs. A waiting alert keeps its place in its queue."""
        key, tunnel = tracked.finding.id, "tunnel" in tracked.finding.periods
        own, other = (self._tunnels, self._others) if tunnel else (self._others, self._tunnels)
        other.pop(key, None)
        own[key] = self._unsaved[key] = tracked
        own.move_to_end(key)
        for severity, queue in self._pending.items():
            if tracked.pending and tracked.pending.severity == severity:
                queue[key] = tracked
            else:
                queue.pop(key, None)
        if len(own) > self._capacity:
            quietest = next(iter(own.values()))
            self.evictions += 1
            self.lost_alerts += quietest.pending is not None
            self._remove(quietest.finding.id)

    def _remove(self, key: str) -> None:
        for place in (self._tunnels, self._others, *self._pending.values()):
            place.pop(key, None)
        self._unsaved[key] = None


def _counted_before_restart(finding: Finding, row: Connection) -> Counted | None:
    """The rest of a connection that was open across a restart adds its bytes, but is no new connection."""
    for period in finding.periods.values():
        if row.community_id in period.community_ids:
            if period.verdict == "tunnel":  # its start showed that, whatever the rest looks like
                row.verdict = "tunnel"
            return Counted(period.verdict, 0, 0)
    return None
