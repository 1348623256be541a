"""Hands each alert to every receiver that the user has named."""

import asyncio
import logging
import threading
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct
from msgspec.json import encode

from dohwatch.monitor.alerts.bodies import Template, default_body
from dohwatch.monitor.alerts.outbox import Outbox
from dohwatch.monitor.alerts.records import Alert, eve_line, json_line
from dohwatch.monitor.alerts.sinks import Appender, Sink
from dohwatch.monitor.alerts.syslog import Syslog, syslog_message
from dohwatch.monitor.alerts.webhook import Webhook
from dohwatch_common.errors import InputError

LAST_ALERTS_S = 2.0  # that receivers get when the agent stops
MAX_WAITING = 10_000  # for each receiver
# Kept free for alerts of high severity, which a long outage must not crowd out.
_RESERVED_SHARE = 0.2

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Receivers:
    alerts: Path
    eve: Path | None = None
    webhook: str | None = field(default=None, repr=False)
    webhook_template: str | None = None
    syslog: str | None = None


class SinkStatus(Struct):
    name: str
    sent: int
    dropped: int
    waiting: int


class Delivery:
    def __init__(self, receivers: Receivers, state: Path | None, capacity: int = MAX_WAITING) -> None:
        """Starts on the alerts that were left in the folder `state`."""
        self._sinks, self._capacity = _sinks(receivers), capacity
        self._outbox, self._stopping = Outbox(state), threading.Event()
        self._overflowed: Counter[str] = Counter()
        for name, count in self._outbox.waiting().items():
            if any(sink.name == name for sink in self._sinks):
                log.info("%s: %d alerts are left from before the start", name, count)
            else:
                log.warning("%s: %d alerts are kept until this receiver is configured again", name, count)
        for sink in self._sinks:
            threading.Thread(target=sink.run, args=(self._outbox, self._stopping), daemon=True).start()

    def send(self, alerts: list[Alert]) -> None:
        """Once this has returned, the alerts survive a kill. It waits for the disk, and for no receiver."""
        waiting, accepted = self._outbox.waiting(), []
        for alert in alerts:
            room = self._capacity * (1 if alert["severity"] == "high" else 1 - _RESERVED_SHARE)
            encoded = encode(alert)
            for sink in self._sinks:
                if waiting[sink.name] < room:
                    waiting[sink.name] += 1
                    accepted.append((sink.name, encoded))
                else:
                    self._overflowed[sink.name] += 1
        self._outbox.add(accepted)

    def statuses(self, lost_before: int) -> list[SinkStatus]:
        """`lost_before` alerts never came this far."""
        waiting, overflowed = self._outbox.waiting(), self._overflowed
        return [
            SinkStatus(s.name, s.sent, s.refused + overflowed[s.name] + lost_before, waiting[s.name])
            for s in self._sinks
        ]

    async def close(self) -> None:
        await asyncio.to_thread(self._outbox.close, [sink.name for sink in self._sinks], LAST_ALERTS_S)
        self._stopping.set()


def _sinks(receivers: Receivers) -> list[Sink]:
    """The outbox stores their names."""
    sinks = [Sink("jsonl", json_line, Appender(receivers.alerts))]
    if receivers.eve:
        sinks.append(Sink("eve", eve_line, Appender(receivers.eve)))
    if receivers.webhook is not None:
        body = Template(receivers.webhook_template) if receivers.webhook_template else default_body
        sinks.append(Sink("webhook", body, Webhook(receivers.webhook)))
    elif receivers.webhook_template:
        raise InputError("--webhook-template needs a webhook: give --webhook-file or DOHWATCH_WEBHOOK")
    if receivers.syslog:
        sinks.append(Sink("syslog", syslog_message, Syslog(receivers.syslog)))
    return sinks
