"""Prometheus metrics of the store of flows."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from dohwatch.federation.flow_store.recorder import FlowRecorder


class RecorderMetrics(Collector):
    def __init__(self, recorder: FlowRecorder) -> None:
        self._recorder = recorder

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily(
            "dohwatch_store_kept", "Connections added to the store", self._recorder.kept
        )
        yield CounterMetricFamily(
            "dohwatch_store_skipped", "Flows that it had no time or disk for", self._recorder.skipped
        )
