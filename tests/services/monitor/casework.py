"""A tracker and its state file, kept in step as an agent keeps them, on the test's own clock."""

from msgspec.json import encode

from dohwatch.detect.finding import finding_id
from dohwatch.detect.finding_filter import FindingFilter
from dohwatch.detect.marks import FindingMarking, WideMarking
from dohwatch.monitor.alerts.tracker import AlertTracker
from dohwatch.monitor.store import StateFile
from tests.services.monitor.alerts.samples import NOW, row

PLAIN_TUNNEL = {
    "verdict": "tunnel",
    "protocol": "do53",
    "basis": "content",
    "sni": None,
    "domain": "av.example",
}


class Casework:
    def __init__(self, folder):
        self.file, self.tracker, self.now = StateFile(folder), AlertTracker(3600, 10**6), NOW
        self.file.create()

    def sees(self, before=None, **changes):
        """A connection, a second later. Gives the events of the alerts that follow."""
        self.now += 1
        self.tracker.note(row(**{"at": self.now, "port": int(self.now) % 50_000} | changes), before)
        self.save()
        return [alert.event for _, alert in self.tracker.release(self.now)]

    def save(self):
        changed = {key: each and encode(each) for key, each in self.tracker.take_unsaved().items()}
        self.file.save(changed, None, self.now)
        self.tracker.marks = self.file.overview(self.now).marks

    def mark(self, status, of=None, **marking):
        self.now += 1
        marked = self.file.mark_finding(
            finding_id(row(**of or {})), FindingMarking(status=status, **marking), self.now
        )
        self.save()
        return marked

    def mark_widely(self, status, **marking):
        self.now += 1
        mark = self.file.mark_widely(WideMarking(status=status, **marking), self.now)
        self.save()
        return mark

    def listed(self, **filters):
        return self.file.select(FindingFilter(**filters), self.now).decoded()

    def statuses(self):
        """By the last number of the client's address."""
        return {int(each.client_ip.rpartition(".")[2]): each.status for each in self.listed().findings}
