"""A fleet of agents and edges on a fake clock. Only the machines are modelled: every decision, estimate and
queue is the scheduler's own code.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from random import Random
from typing import Any

import numpy as np

from dohwatch.inference.directory import PUBLISH_S, REFRESH_S
from dohwatch_scheduler.decision import Policy, Settings, Task
from dohwatch_scheduler.edges import DEFAULT_GAMMA_S, EdgeView, Load
from dohwatch_scheduler.scheduler import EDGE_PROBE_S, Scheduler
from dohwatch_scheduler.work_queue import PROBE_AFTER_S, Batch, WorkQueue
from loadtest.simulated_core import Core, Thread

WARM_UP_S = 2.0
_SAMPLE_S = 0.1
_STEADINESS = 8  # shape of the gamma distribution of service times: they vary by about a third


@dataclass(frozen=True)
class Scenario:
    agents: int
    edges: int
    rate: float  # requests a second at each agent, as a Poisson process
    windows: int  # a request
    deadline_s: float
    front_s: float  # a window, on an agent: features and head
    local_s: float  # a window, on an agent: the tail
    edge_s: float  # a window, on an edge
    delay_s: float  # round trip
    policy: Policy = Policy.DPSA
    gamma_s: float = DEFAULT_GAMMA_S
    message_s: float = 0.0  # of each end's CPU, for each task or probe
    seconds: float = 6.0
    evenly: bool = False  # arrivals at fixed intervals, as the locustfile sends them
    hogs: int = 0  # on each agent's core
    hog_load: float = 0.0  # the share of a core that each would use


@dataclass
class Outcome:
    """Of the requests that arrived after the warm-up."""

    latencies: list[float] = field(default_factory=list)
    requests: int = 0
    shed: int = 0
    offloaded: int = 0
    returned: int = 0  # refused by an edge, or given up on, and so finished locally
    switches: int = 0  # decisions that took the other path than the one before
    fullest: float = 0.0  # the highest L_edge / (gamma * C_edge) that an admission produced
    backlogs: list[list[float]] = field(default_factory=list)  # [sample][edge], in seconds

    def percentile_ms(self, percent: float) -> float:
        return float(np.percentile(self.latencies, percent)) * 1000

    def met(self, deadline_s: float) -> float:
        return sum(latency <= deadline_s for latency in self.latencies) / self.requests

    @property
    def offload_share(self) -> float:
        return self.offloaded / len(self.latencies)

    @property
    def spread_ms(self) -> float:
        """How far the longest queue is from the shortest, on average: herding makes it large."""
        return float(np.ptp(self.backlogs, axis=1).mean()) * 1000


@dataclass(eq=False)
class _Job:
    arrivals: list[float]
    windows: int
    due: float
    view: EdgeView | None = None  # set while an edge's reply is awaited


class Simulation:
    def __init__(self, scenario: Scenario, scheduler: type[Scheduler] = Scheduler, seed: int = 0) -> None:
        self.scenario = scenario
        self.outcome = Outcome()
        self.random = Random(seed)
        self.now = 0.0
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._order = count()
        self.edges = {str(number): _Edge(self) for number in range(scenario.edges)}
        self.agents = [_Agent(self, scheduler) for _ in range(scenario.agents)]
        self.every(_SAMPLE_S, self._sample)

    def run(self) -> Outcome:
        """Until every request has its answer."""
        while self._events:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        return self.outcome

    @property
    def over(self) -> bool:
        return self.now >= WARM_UP_S + self.scenario.seconds

    def after(self, seconds: float, action: Callable[..., None], *arguments: Any) -> None:
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def every(self, period_s: float, action: Callable[[], None]) -> None:
        def repeat() -> None:
            if not self.over:
                action()
                self.after(period_s, repeat)

        self.after(self.random.uniform(0, period_s), repeat)

    def varied(self, seconds: float) -> float:
        return self.random.gammavariate(_STEADINESS, seconds / _STEADINESS)

    def _sample(self) -> None:
        if self.now >= WARM_UP_S and self.edges:
            self.outcome.backlogs.append([e.queue.load * self.scenario.edge_s for e in self.edges.values()])


class _Edge:
    def __init__(self, world: Simulation) -> None:
        self.world = world
        self.queue: WorkQueue[Callable[[bool], None]] = WorkQueue(world.scenario.edge_s)
        self.published = self.load
        self.busy_until = 0.0
        world.every(PUBLISH_S, lambda: setattr(self, "published", self.load))
        world.every(PROBE_AFTER_S, self._measure)

    @property
    def load(self) -> Load:
        return Load.of(self.queue, self.world.scenario.gamma_s)

    def receive(self, windows: int, patience_s: float, reply: Callable[[bool, float, Load], None]) -> None:
        world, arrived = self.world, self.world.now
        self.busy_until = max(self.busy_until, arrived) + world.scenario.message_s

        def answer(done: bool) -> None:
            world.after(world.scenario.delay_s / 2, reply, done, world.now - arrived, self.load)

        if not windows or not self.load.admits(windows):
            answer(False)
            return
        self.queue.put(answer, windows, arrived + patience_s)
        world.outcome.fullest = max(world.outcome.fullest, self.queue.load / self.load.limit)
        self._work()

    def _measure(self) -> None:
        world = self.world
        if windows := self.queue.probe_windows(world.now):
            self.queue.observe(windows, world.varied(windows * world.scenario.edge_s), world.now)

    def _work(self) -> None:
        world = self.world
        for answer in self.queue.drop_overdue(world.now):
            answer(False)
        if batch := self.queue.start(world.now):
            seconds = world.varied(batch.windows * world.scenario.edge_s)
            self.busy_until = max(self.busy_until, world.now) + seconds
            self._finish(batch)

    def _finish(self, batch: Batch[Callable[[bool], None]]) -> None:
        if self.busy_until > self.world.now + 1e-9:
            self.world.after(self.busy_until - self.world.now, self._finish, batch)
            return
        self.queue.finish(batch, self.world.now)
        for answer in batch.items:
            answer(True)
        self._work()


class _Agent:
    """One core. Its loop does the front and reads replies, and another thread does the local tail."""

    def __init__(self, world: Simulation, scheduler: type[Scheduler]) -> None:
        self.world, scenario = world, world.scenario
        self.front: WorkQueue[float] = WorkQueue(scenario.front_s)
        self.local: WorkQueue[_Job] = WorkQueue(scenario.local_s)
        self.scheduler = scheduler(Settings(scenario.policy), self.front, self.local, world.random)
        self.offloading = False
        self.core, self.loop, self.tail = Core(world, scenario.hogs, scenario.hog_load), Thread(), Thread()
        for name in world.edges:
            self.scheduler.edges[name] = view = EdgeView(name)
            view.link.observe(0, scenario.delay_s, 0.0)
            view.answered(world.edges[name].load, 0.0)
            view.usable = True
        world.after(world.random.expovariate(scenario.rate), self._arrive)
        world.every(REFRESH_S, self._refresh)
        world.every(EDGE_PROBE_S, self._watch)
        world.every(PROBE_AFTER_S, self._measure)

    def _arrive(self) -> None:
        world, scenario = self.world, self.world.scenario
        if world.over:
            return
        gap_s = 1 / scenario.rate if scenario.evenly else world.random.expovariate(scenario.rate)
        world.after(gap_s, self._arrive)
        due, counted = world.now + scenario.deadline_s, world.now >= WARM_UP_S
        world.outcome.requests += counted
        if self.scheduler.overrun_s(scenario.windows, due, world.now):
            world.outcome.shed += counted
        else:
            self.front.put(world.now, scenario.windows, due)
            self._work()

    def _measure(self) -> None:
        world, core, pressure = self.world, self.core, self.scheduler.pressure
        pressure.observe(core.ran_s, core.denied_s, PROBE_AFTER_S, world.now)
        core.ran_s = core.denied_s = 0.0
        if windows := self.local.probe_windows(world.now):
            cpu_s = world.varied(windows * world.scenario.local_s)
            self.local.observe(windows, cpu_s * pressure.slowdown, world.now)

    def _work(self) -> None:
        world = self.world
        if jobs := self.local.start(world.now):
            cpu_s = world.varied(jobs.windows * world.scenario.local_s)
            self.core.run(self.tail, cpu_s, partial(self._finish, jobs))
        if arrivals := self.front.start(world.now):
            cpu_s = world.varied(arrivals.windows * world.scenario.front_s)
            self.core.run(self.loop, cpu_s, partial(self._place, arrivals))

    def _place(self, batch: Batch[float]) -> None:
        world = self.world
        self.front.finish(batch, world.now)
        job = _Job(batch.items, batch.windows, batch.items[0] + world.scenario.deadline_s)
        task = Task(job.windows, 0, job.due)
        decision = self.scheduler.place(task, world.now)
        world.outcome.switches += self.offloading != (decision.edge is not None) and world.now >= WARM_UP_S
        self.offloading = decision.edge is not None
        if view := decision.edge:
            patience_s = self.scheduler.patience_s(task, decision, world.now)
            job.view = view
            view.sent(job.windows, world.now)
            self._send(view, job, patience_s)
            world.after(patience_s, self._give_up, job, world.now)
        else:
            self.local.put(job, job.windows, job.due)
        self._work()

    def _send(self, view: EdgeView, job: _Job | None, patience_s: float) -> None:
        world, sent = self.world, self.world.now

        def reply(done: bool, held_s: float, load: Load) -> None:
            if job and job.view:
                self._settle(job, done)
            view.answered(load, world.now)
            view.usable = True
            view.link.observe(0, world.now - sent - held_s, world.now)

        def arrive(done: bool, held_s: float, load: Load) -> None:
            self.core.run(self.loop, world.scenario.message_s, partial(reply, done, held_s, load))

        receive = world.edges[view.name].receive
        world.after(world.scenario.delay_s / 2, receive, job.windows if job else 0, patience_s, arrive)

    def _give_up(self, job: _Job, sent: float) -> None:
        if job.view:
            job.view.late(sent)
            self._settle(job, done=False)

    def _settle(self, job: _Job, done: bool) -> None:
        assert job.view is not None
        job.view.settled(job.windows)
        job.view = None
        if done:
            self.world.outcome.offloaded += self._answer(job)
        else:
            self.world.outcome.returned += sum(arrived >= WARM_UP_S for arrived in job.arrivals)
            self.local.put(job, job.windows, job.due)
            self._work()

    def _finish(self, batch: Batch[_Job]) -> None:
        self.local.finish(batch, self.world.now)
        for job in batch.items:
            self._answer(job)
        self._work()

    def _answer(self, job: _Job) -> int:
        self.scheduler.completed(job.arrivals[0], job.due, self.world.now)
        latencies = [self.world.now - arrived for arrived in job.arrivals if arrived >= WARM_UP_S]
        self.world.outcome.latencies += latencies
        return len(latencies)

    def _refresh(self) -> None:
        for name, view in self.scheduler.edges.items():
            view.listed(self.world.edges[name].published, self.world.now)

    def _watch(self) -> None:
        doubted = [view for view in self.scheduler.edges.values() if not view.usable]
        for view in filter(None, [*doubted, self.scheduler.edge_to_probe(self.world.now)]):
            self._send(view, None, 0.0)
