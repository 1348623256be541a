"""The agent's Prometheus metrics. Most are read from the scheduler at scrape time."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from dohwatch.inference.pipeline import Pipeline
from dohwatch_scheduler.edges import EdgeView

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)
_EDGE_GAUGES: dict[str, tuple[str, Callable[[EdgeView], float]]] = {
    "usable": ("1 if the edge answers and holds this model", lambda edge: edge.usable),
    "load_windows": ("L_edge, as last reported", lambda edge: edge.report.windows),
    "limit_windows": ("gamma * C_edge", lambda edge: edge.report.limit),
    "in_flight_windows": ("This agent's unanswered work", lambda edge: edge.in_flight),
    "windows_per_second": ("C_edge", lambda edge: edge.report.capacity),
    "delay_seconds": ("D_net, a round trip", lambda edge: edge.link.delay_s),
    "bytes_per_second": ("B_net", lambda edge: edge.link.bytes_per_s),
}


class Metrics(Collector):
    def __init__(self, pipeline: Pipeline | None, registry: CollectorRegistry) -> None:
        self._pipeline = pipeline
        # A series that first shows with its count already made would have no rate, and raise no alert.
        self._statuses = Counter({200: 0, 429: 0, 500: 0})
        # The library's histogram takes two locks a request, and only the event loop comes here.
        self._answers = [0] * (len(_BUCKETS) + 1)
        self._answering_s = 0.0
        registry.register(self)

    def answered(self, status: int, seconds: float) -> None:
        self._statuses[status] += 1
        if status == 200:
            self._answers[bisect_left(_BUCKETS, seconds)] += 1
            self._answering_s += seconds

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily("dohwatch_requests", "Requests to /classify", labels=["status"])
        for status, count in self._statuses.items():
            requests.add_metric([str(status)], count)
        yield requests
        buckets = list(zip([*map(str, _BUCKETS), "+Inf"], accumulate(self._answers), strict=True))
        yield HistogramMetricFamily(
            "dohwatch_request_seconds", "Time to answer with 200", buckets, self._answering_s
        )
        if self._pipeline is not None:
            yield from _scheduling(self._pipeline)


def _scheduling(pipeline: Pipeline) -> Iterator[Metric]:
    scheduler = pipeline.scheduler
    windows = CounterMetricFamily("dohwatch_windows", "Tails run", labels=["placement", "reason"])
    for (placement, reason), count in pipeline.finished_windows.items():
        windows.add_metric([placement, reason.value], count)
    yield windows
    for name, what, queue in (
        ("front", "features and head", scheduler.front),
        ("local", "tail", scheduler.local),
    ):
        yield GaugeMetricFamily(f"dohwatch_{name}_load_windows", f"Queued for the {what}", queue.load)
        yield GaugeMetricFamily(f"dohwatch_{name}_windows_per_second", f"Speed of the {what}", queue.capacity)
    if pipeline.expects_edges:  # a lost edge takes its own series away with it
        usable = sum(edge.usable for edge in scheduler.edges.values())
        yield GaugeMetricFamily("dohwatch_usable_edges", "Edges that answer and hold this model", usable)
    for name, (meaning, read) in _EDGE_GAUGES.items():
        gauge = GaugeMetricFamily(f"dohwatch_edge_{name}", meaning, labels=["edge"])
        for edge in scheduler.edges.values():
            gauge.add_metric([edge.name], read(edge))
        yield gauge
