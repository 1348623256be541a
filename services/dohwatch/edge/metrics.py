"""The edge's Prometheus metrics, read at scrape time."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dohwatch.inference.tail_service import EdgeService
from dohwatch_proto import edge_pb2


class EdgeMetrics(Collector):
    def __init__(self, service: EdgeService) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        service, load = self._service, self._service.load
        yield GaugeMetricFamily("dohwatch_tail_agents", "Agents that hold a stream", service.streams)
        yield GaugeMetricFamily("dohwatch_tail_load_windows", "L_edge", load.windows)
        yield GaugeMetricFamily("dohwatch_tail_limit_windows", "gamma * C_edge", load.limit)
        yield GaugeMetricFamily("dohwatch_tail_windows_per_second", "C_edge", load.capacity)
        yield CounterMetricFamily("dohwatch_tail_windows", "Windows admitted", service.admitted_windows)
        replies = CounterMetricFamily("dohwatch_tail_replies", "To tasks and probes", labels=["status"])
        for name, status in edge_pb2.Status.items()[1:]:
            replies.add_metric([name.removeprefix("STATUS_").lower()], service.replies[status])
        yield replies
