"""One agent's scheduler: admission, the choice of path, and when to stop waiting for an edge."""

from math import inf
from random import Random
from typing import Any, NamedTuple, Self

from dohwatch_scheduler import paper
from dohwatch_scheduler.decision import Decision, Policy, Reason, Settings, Task
from dohwatch_scheduler.edges import EdgeView
from dohwatch_scheduler.estimates import Pressure
from dohwatch_scheduler.paper import MS
from dohwatch_scheduler.work_queue import WorkQueue

# A request that names no deadline may wait this long, on top of the time that its own work takes.
DEFAULT_WAIT_S = 1.0
MAX_QUEUED_WINDOWS = 100_000
# Estimates are means and miss some costs, such as HTTP's, so admission multiplies queueing by a margin.
# It grows with each close call and shrinks otherwise, which holds close calls near one in two hundred.
LEAST_MARGIN, MOST_MARGIN = 1.2, 6.0
CLOSE_CALL = 0.8  # of the time allowed
MARGIN_GROWTH, MARGIN_DECAY = 1.04, 0.9998
MARGIN_MEMORY_S = 5.0
# The other path, or another edge, must be this much better before work moves to it.
SWITCH_MARGIN = 1.15
PASSING_SHARE = 0.1  # of the time left: a longer backlog counts in full, even if it has only just built up
# What sending a task and reading its reply cost the agent's CPU, whatever the size.
MESSAGE_S = 0.0005
PATIENCE_FACTOR = 3.0
PATIENCE_S = 0.15
LEAST_PATIENCE_S = 0.025
EDGE_PROBE_S = 0.25  # how often to ask `edge_to_probe`
QUIET_S = 1.0


class Offer(NamedTuple):
    """What one edge could do for one task."""

    edge: EdgeView
    backlog_s: float
    seconds: float  # equation 25, plus the backlog
    has_room: bool

    @classmethod
    def of(cls, edge: EdgeView, task: Task, backlog_s: float) -> Self:
        seconds = edge.link.seconds(task.nbytes) + backlog_s + edge.service_s(task.windows)
        has_room = backlog_s * edge.report.capacity + task.windows <= edge.report.limit
        return cls(edge, backlog_s, seconds, has_room)


class Scheduler:
    """`front` is the work that always runs on the agent (features and head); `local` is its own tail."""

    def __init__(
        self, settings: Settings, front: WorkQueue[Any], local: WorkQueue[Any], random: Random
    ) -> None:
        self.settings = settings
        self.front = front
        self.local = local
        self.edges: dict[str, EdgeView] = {}
        self.pressure = Pressure()
        self._random = random
        self._offloading = False
        self._margin = LEAST_MARGIN
        self._close_call_at = -inf

    def default_due(self, windows: int, now: float) -> float:
        return now + DEFAULT_WAIT_S + self.front.service_s(windows) + self.local.service_s(windows)

    def overrun_s(self, windows: int, due: float, now: float) -> float:
        """By how long a new request would be late on its best path. Above zero, it should be refused."""
        front, local = self.front, self.local
        queued = front.load + local.load
        if queued and queued + windows > MAX_QUEUED_WINDOWS:
            return queued / local.capacity
        if self.settings.policy is not Policy.DPSA:
            return 0.0
        if now - self._close_call_at > MARGIN_MEMORY_S:
            self._margin = LEAST_MARGIN
        # The request's own time at the front is left out: only admitted work measures that, so one bad
        # estimate could refuse everything for good.
        unplaced = front.ahead(due)
        front_s = unplaced / front.capacity
        left_s = due - now
        wait_s = local.wait_s(due, now)
        best_s = (front_s + wait_s + unplaced / local.capacity) * self._margin + local.service_s(windows)
        if best_s <= left_s:
            return 0.0
        # Unplaced work will be shared among the paths, and so will a request too large for one batch.
        whole = min(windows, local.batch_limit)
        capacity = local.capacity + sum(edge.report.capacity for edge in self._usable())
        shared_s = (unplaced + windows - whole) / capacity
        paths = [(wait_s, local.service_s(whole))]
        if (offer := self._offer(Task(whole, 0, due), now)) and offer.has_room:
            paths.append((offer.backlog_s, offer.seconds - offer.backlog_s))
        best_s = min((front_s + shared_s + queue_s) * self._margin + own_s for queue_s, own_s in paths)
        return max(best_s - left_s, 0.0)

    def completed(self, arrived: float, due: float, now: float) -> None:
        """Tell admission how an admitted request fared."""
        if now - arrived > CLOSE_CALL * (due - arrived):
            self._margin = min(self._margin * MARGIN_GROWTH, MOST_MARGIN)
            self._close_call_at = now
        else:
            self._margin = max(self._margin * MARGIN_DECAY, LEAST_MARGIN)

    def place(self, task: Task, now: float) -> Decision:
        """Choose the path of an admitted task. The caller tells the chosen edge's view that it was `sent`."""
        policy = self.settings.policy
        local_s = self.local.wait_s(task.due, now) + self.local.service_s(task.windows)
        # Equation 23 with its first ratio turned over, so that the most urgent task ranks highest.
        priority = self.settings.alpha * task.windows / max((task.due - now) * MS, 0.001)
        offer = self._offer(task, now)
        if offer is None:
            reason = Reason.POLICY if policy is Policy.LOCAL else Reason.NO_EDGE
            return Decision(None, reason, priority, local_s, None)
        edge, edge_s = offer.edge, offer.seconds
        if policy is Policy.DPSA_PAPER:
            return paper.decide(task, edge, self.local.capacity, self.settings, now)
        priority += self.settings.beta / (edge.link.delay_s * MS)
        if policy is not Policy.DPSA:
            offload, reason = policy is Policy.EDGE, Reason.POLICY
        elif not offer.has_room:
            offload, reason = False, Reason.EDGE_FULL
        else:
            offload, reason = self._weigh(task, priority, local_s, offer, now)
        self._offloading = offload
        if offload:
            self.pressure.spared(self._spared_s(task))
        return Decision(edge if offload else None, reason, priority, local_s, edge_s)

    def patience_s(self, task: Task, decision: Decision, now: float) -> float:
        """How long to wait for an offloaded task before finishing it locally."""
        assert decision.edge is not None
        edge = decision.edge
        expected_s = Offer.of(edge, task, edge.backlog_s(now, edge.others_s)).seconds
        patience_s = PATIENCE_FACTOR * expected_s + PATIENCE_S
        rescue_s = task.due - now - LEAST_MARGIN * decision.local_s
        # Giving up early is worth the doubled work only if it can still save the deadline.
        if rescue_s >= 2 * expected_s + LEAST_PATIENCE_S:
            return min(patience_s, rescue_s)
        return patience_s

    def edge_to_probe(self, now: float) -> EdgeView | None:
        """The usable edge longest unheard. One a turn, so probes do not multiply with the number of edges."""
        edge = min(self._usable(), key=lambda edge: edge.heard_at, default=None)
        if edge is None or now - edge.heard_at < (EDGE_PROBE_S / 2 if edge.link.improving else QUIET_S):
            return None
        return edge

    def _weigh(
        self, task: Task, priority: float, local_s: float, offer: Offer, now: float
    ) -> tuple[bool, Reason]:
        left_s, edge_s, spared_s = task.due - now, offer.seconds, self._spared_s(task)
        # A crowded CPU answers this task soon enough, and makes later ones wait. That is worth the link's
        # delay, but ever less as a queue stands at the edge, or both paths would never be used at once.
        standing_s = offer.backlog_s
        if offer.backlog_s < PASSING_SHARE * left_s:
            standing_s *= offer.edge.standing(now)
        most_s = SWITCH_MARGIN * (edge_s - standing_s) + spared_s - standing_s / 3
        later_s = max(min(spared_s * self.pressure.queueing, most_s), 0.0)
        if (local_s + later_s <= left_s) != (edge_s <= left_s):  # equation 22
            return edge_s <= left_s, Reason.DEADLINE
        if priority <= self.settings.theta:
            return False, Reason.LOW_PRIORITY
        # Equation 20 sums the latency of all tasks, and CPU spent on this one holds up the others that need
        # it: those behind it, and offloaded ones that are not queued at their edge.
        travelling = sum(edge.travelling(now) for edge in self.edges.values() if edge.in_flight)
        behind = (self.front.waiting + travelling) / task.windows
        local_cost_s = local_s + behind * spared_s + later_s
        cheaper = edge_s < local_cost_s
        if cheaper != self._offloading and (
            max(edge_s, local_cost_s) < SWITCH_MARGIN * min(edge_s, local_cost_s)
        ):
            return self._offloading, Reason.STEADY
        if cheaper != (edge_s < local_s):
            return cheaper, Reason.FREES_CPU
        return cheaper, Reason.EDGE_FASTER if cheaper else Reason.LOCAL_FASTER

    def _spared_s(self, task: Task) -> float:
        """What offloading saves the agent's CPU. Below zero for a small task."""
        return self.local.service_s(task.windows) / self.local.lanes - MESSAGE_S * self.pressure.slowdown

    def _usable(self) -> list[EdgeView]:
        return [edge for edge in self.edges.values() if edge.usable]

    def _offer(self, task: Task, now: float) -> Offer | None:
        """From the agent's own zone, unless that has no room or would miss the deadline."""
        edges = self._usable()
        near = self._better_of_two([edge for edge in edges if edge.near], task, now)
        if near and near.has_room and now + near.seconds <= task.due:
            return near
        far = self._better_of_two([edge for edge in edges if not edge.near], task, now)
        return min(
            filter(None, (near, far)), key=lambda offer: (not offer.has_room, offer.seconds), default=None
        )

    def _better_of_two(self, edges: list[EdgeView], task: Task, now: float) -> Offer | None:
        """Drawn by capacity. Agents that all took the best edge would swamp it."""
        typical_s = sum([edge.others_s for edge in edges]) / len(edges) if edges else 0.0
        if len(edges) <= 1:
            return Offer.of(edges[0], task, edges[0].backlog_s(now, typical_s)) if edges else None
        drawn = self._draw(edges)
        pair = drawn, self._draw([edge for edge in edges if edge is not drawn])
        first, second = (Offer.of(edge, task, edge.backlog_s(now, typical_s)) for edge in pair)
        if first.has_room != second.has_room:
            return first if first.has_room else second
        return second if second.seconds * SWITCH_MARGIN < first.seconds else first

    def _draw(self, edges: list[EdgeView]) -> EdgeView:
        return self._random.choices(edges, [edge.report.capacity for edge in edges])[0]
