"""Hands each alert to every receiver that the user has named."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

from msgspec import Struct

from dohwatch.monitor.alerts.records import Alert, eve_line, json_line, webhook_body
from dohwatch.monitor.alerts.sinks import Appender, Sink
from dohwatch.monitor.alerts.webhook import Webhook

LAST_ALERTS_S = 2.0  # that receivers get when the agent stops


@dataclass(frozen=True, kw_only=True)
class Receivers:
    alerts: Path
    eve: Path | None
    webhook: str | None = field(repr=False)


class SinkStatus(Struct):
    name: str
    sent: int
    dropped: int
    waiting: int


class Delivery:
    def __init__(self, receivers: Receivers, state: Path | None) -> None:
        self._sinks = [Sink("jsonl", json_line, Appender(receivers.alerts))]
        if receivers.eve:
            self._sinks.append(Sink("eve", eve_line, Appender(receivers.eve)))
        if receivers.webhook is not None:
            self._sinks.append(Sink("webhook", webhook_body, Webhook(receivers.webhook)))

    def send(self, alerts: list[Alert]) -> None:
        for alert in alerts:
            for sink in self._sinks:
                sink.offer(alert)

    def statuses(self, lost_before: int) -> list[SinkStatus]:
        """`lost_before` alerts never came this far."""
        return [SinkStatus(s.name, s.sent, s.dropped + lost_before, s.waiting) for s in self._sinks]

    async def close(self) -> None:
        by = monotonic() + LAST_ALERTS_S
        await asyncio.gather(*(asyncio.to_thread(sink.close, by) for sink in self._sinks))
