"""Equations 23 to 28, worked by hand: T = 10 windows, D_task = 4,000 bytes, D_max = 50 ms, C_local = 500/s,
C_edge = 4,000/s, B_net = 1 MB/s, D_net = 2 ms."""

import pytest

from dohwatch_scheduler.decision import Policy, Reason, Task
from tests.scheduler.helpers import NOW, edge, scheduler

TASK = Task(windows=10, nbytes=4000, due=NOW + 0.050)


def paper(view=None, local_capacity=500.0, **settings):
    view = view or edge(bytes_per_s=1e6)
    return scheduler(view, policy=Policy.DPSA_PAPER, local_capacity=local_capacity, **settings)


def test_worked_example():
    decision = paper(alpha=0.6, beta=0.4).place(TASK, NOW)
    assert decision.priority == pytest.approx(50 / 10 * 0.6 + 1 / 2 * 0.4)
    assert decision.local_s == pytest.approx(0.020)
    assert decision.edge_s == pytest.approx(0.004 + 0.002 + 0.0025)
    assert decision.edge.paper_load_s == pytest.approx(0.0025)


@pytest.mark.parametrize(("local_capacity", "offloaded"), [(1170, True), (1180, False)])
def test_crossover_is_where_the_latencies_meet(local_capacity, offloaded):
    # 10 windows in 8.5 ms is 1,176 a second.
    assert (paper(local_capacity=local_capacity).place(TASK, NOW).edge is not None) == offloaded


@pytest.mark.parametrize(("theta", "reason"), [(5.49, Reason.EDGE_FASTER), (5.51, Reason.LOW_PRIORITY)])
def test_priority_must_exceed_theta(theta, reason):
    assert paper(theta=theta).place(TASK, NOW).reason is reason


def test_load_only_grows_so_offloading_ends_for_good():
    # L_max = 4,000 * 2.2e-6 = 0.0088, which holds three tasks of 0.0025.
    printed = paper(edge(bytes_per_s=1e6, gamma_s=2.2e-6))
    reasons = [printed.place(Task(10, 4000, now + 0.05), now).reason for now in range(100, 600, 100)]
    assert reasons == [Reason.EDGE_FASTER] * 3 + [Reason.EDGE_FULL] * 2


def test_urgent_work_ranks_lowest_and_the_deadline_is_not_checked():
    urgent = Task(10, 4000, NOW + 0.001)
    assert paper().place(urgent, NOW).priority < paper().place(TASK, NOW).priority
    assert paper().overrun_s(10, urgent.due, NOW) == 0


def test_queues_are_ignored():
    assert paper(edge(bytes_per_s=1e6, load=1900)).place(TASK, NOW).edge_s == pytest.approx(0.0085)
