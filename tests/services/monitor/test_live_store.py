import asyncio
import resource
import signal
from contextlib import contextmanager

from msgspec.json import decode

from dohwatch.detect.finding_filter import FindingFilter
from dohwatch.detect.lists import Sanctions
from dohwatch.monitor.live_store import LiveStore
from tests.services.monitor.alerts.samples import NOW, row
from tests.services.monitor.casework import Casework


@contextmanager
def full_disk():
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_findings_that_cannot_be_saved_still_alert_and_are_listed_and_are_saved_later(tmp_path):
    case = Casework(tmp_path)
    case.sees(), case.sees(client=2)

    async def run():
        store = LiveStore(case.file, case.tracker, Sanctions())
        before = await store.revision()
        for client in (2, 3):
            case.tracker.note(row("tunnel", client=client), None)
        assert list(case.tracker.release(NOW, saved_only=True)) == []
        with full_disk():
            during, listed = await store.revision(), decode(await store.select(FindingFilter()))
        assert (during != before, store.failures, "cannot be used" in store.problem) == (True, 1, True)
        assert [each["verdict"] for each in listed["findings"]] == ["tunnel", "tunnel", "dns"]
        assert len(list(case.tracker.release(NOW, saved_only=True))) == 2
        await store.save()
        assert (store.problem, store.open_counts()) == ("", {"high": 2, "medium": 1})
        assert await store.revision() == await store.revision()
        await store.close()

    asyncio.run(run())
