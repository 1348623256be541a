import asyncio
import logging

import pytest

from dohwatch.monitor.alerts import delivery, sinks
from tests.services.monitor.alerts.receiver import SECRET


@pytest.fixture
def delivering(tmp_path, monkeypatch, caplog):
    """Starts a delivery on one state folder, after stopping the one before. No secret may be logged."""
    monkeypatch.setattr(sinks, "FIRST_RETRY_S", 0.01)
    monkeypatch.setattr(sinks, "LONGEST_RETRY_S", 0.05)
    monkeypatch.setattr(delivery, "LAST_ALERTS_S", 0)
    caplog.set_level(logging.INFO)
    running = []

    def stop():
        if running:
            asyncio.run(running.pop().close())

    def start(capacity=delivery.MAX_WAITING, **receivers):
        stop()
        named = delivery.Receivers(**{"alerts": tmp_path / "alerts.jsonl"} | receivers)
        running.append(delivery.Delivery(named, tmp_path, capacity))
        return running[0]

    start.stop = stop
    yield start
    stop()
    assert not any(SECRET in record.getMessage() for record in caplog.get_records("call"))
