from collections import Counter

import pytest

from dohwatch_scheduler.decision import Policy, Reason, Task
from dohwatch_scheduler.edges import Load
from dohwatch_scheduler.scheduler import MAX_QUEUED_WINDOWS
from tests.scheduler.helpers import NOW, edge, scheduler

TASK = Task(windows=10, nbytes=0, due=NOW + 1)


def test_a_slow_agent_offloads_and_a_fast_one_does_not():
    assert scheduler(edge(), local_capacity=500).place(TASK, NOW).reason is Reason.EDGE_FASTER
    assert scheduler(edge(), local_capacity=50_000).place(TASK, NOW).reason is Reason.LOCAL_FASTER


def test_both_estimates_include_their_queue():
    dpsa = scheduler(edge(load=400))
    dpsa.local.put("earlier", 30, NOW + 0.5)
    dpsa.local.put("less urgent", 500, NOW + 9)
    decision = dpsa.place(TASK, NOW)
    assert decision.local_s == pytest.approx(0.040)
    assert decision.edge_s == pytest.approx(0.002 + 410 / 4000)


def test_a_burst_is_shared_in_proportion_to_capacity():
    dpsa = scheduler(view := edge(capacity=3000))
    for _ in range(100):
        if dpsa.place(TASK, NOW).edge:
            view.sent(TASK.windows, NOW)
        else:
            dpsa.local.put(None, TASK.windows, TASK.due)
    assert view.in_flight == pytest.approx(750, abs=40)


def test_waiting_requests_push_work_off_the_agent():
    dpsa = scheduler(edge(delay_s=0.02))
    assert dpsa.place(TASK, NOW).edge is None
    dpsa.front.put(None, 200, NOW + 1)
    decision = dpsa.place(TASK, NOW)
    assert decision.edge is not None
    assert decision.reason is Reason.FREES_CPU


def test_the_deadline_outranks_freeing_the_agent_and_theta():
    urgent = Task(10, 0, NOW + 0.015)
    crowded = scheduler(edge(delay_s=0.02))
    crowded.front.put(None, 200, NOW + 1)
    assert crowded.place(urgent, NOW).edge is None
    choosy = scheduler(edge(), local_capacity=500, theta=99)
    assert choosy.place(TASK, NOW).reason is Reason.LOW_PRIORITY
    assert choosy.place(urgent, NOW).edge is not None


def test_urgent_work_ranks_highest():
    dpsa = scheduler(edge(), alpha=2, beta=3)
    assert dpsa.place(Task(10, 0, NOW + 0.020), NOW).priority == pytest.approx(2 * 10 / 20 + 3 / 2)
    assert dpsa.place(TASK, NOW).priority == pytest.approx(2 * 10 / 1000 + 3 / 2)


@pytest.mark.parametrize(("load", "offloaded"), [(1990, True), (1991, False)])
def test_no_offload_past_gamma_times_capacity(load, offloaded):
    decision = scheduler(edge(load=load), local_capacity=1).place(TASK, NOW)
    assert (decision.edge is not None) == offloaded


def test_noise_around_a_tie_does_not_flip_the_path():
    dpsa = scheduler(view := edge(capacity=1250))  # 10 ms either way
    paths = set()
    for turn in range(50):
        view.answered(Load(0, 1250 * (1.1 if turn % 2 else 0.9), 0.5), NOW)
        paths.add(dpsa.place(TASK, NOW).edge)
    assert len(paths) == 1


def test_fixed_policies_ignore_the_estimates_but_not_a_dead_edge():
    assert scheduler(edge(), policy=Policy.LOCAL, local_capacity=1).place(TASK, NOW).edge is None
    always = scheduler(view := edge(delay_s=0.5), policy=Policy.EDGE)
    assert always.place(TASK, NOW).edge is view
    view.usable = False
    assert always.place(TASK, NOW).reason is Reason.NO_EDGE


def test_edges_are_chosen_by_load_without_all_going_to_the_best():
    dpsa = scheduler(edge("idle"), edge("light", load=100), edge("heavy", load=1500), local_capacity=1)
    chosen = Counter(dpsa.place(TASK, NOW).edge.name for _ in range(600))
    assert chosen["idle"] > chosen["light"] > 100
    assert chosen["heavy"] == 0


def test_an_old_report_gives_way_to_the_fleet_mean():
    view = edge(load=1000)
    assert view.backlog_s(NOW, typical_s=0.05) == pytest.approx(0.25)
    assert view.backlog_s(NOW + 2, typical_s=0.05) == pytest.approx(0.05, abs=1e-3)


def test_a_request_is_refused_only_when_no_path_meets_its_deadline():
    dpsa = scheduler(view := edge())
    dpsa.local.put(None, 500, NOW)
    assert dpsa.overrun_s(10, NOW + 0.05, NOW) == 0
    view.usable = False
    assert dpsa.overrun_s(10, NOW + 0.05, NOW) > 0.4
    assert dpsa.overrun_s(10, NOW + 1, NOW) == 0


def test_urgent_work_is_admitted_past_a_backlog_of_patient_work():
    dpsa = scheduler()
    dpsa.local.put(None, 5000, NOW + 10)
    dpsa.front.put(None, 5000, NOW + 10)
    assert dpsa.overrun_s(10, NOW + 0.05, NOW) == 0


@pytest.mark.parametrize("windows", [1, 1000, 10 * MAX_QUEUED_WINDOWS])
def test_the_default_deadline_never_refuses_a_lone_request(windows):
    dpsa = scheduler(local_capacity=3)
    assert dpsa.overrun_s(windows, dpsa.default_due(windows, NOW), NOW) == 0


@pytest.mark.parametrize("policy", Policy)
def test_every_policy_bounds_its_queue(policy):
    bounded = scheduler(policy=policy)
    bounded.local.put(None, MAX_QUEUED_WINDOWS, NOW)
    assert bounded.overrun_s(1, NOW + 1e6, NOW) > 0


def test_late_answers_tighten_admission_until_they_stop():
    dpsa = scheduler()
    dpsa.local.put(None, 50, NOW)
    assert dpsa.overrun_s(1, NOW + 0.1, NOW) == 0
    for _ in range(20):
        dpsa.completed(NOW - 0.2, NOW - 0.1, NOW)
    assert dpsa.overrun_s(1, NOW + 0.1, NOW) > 0
    assert dpsa.overrun_s(1, NOW + 10.1, NOW + 10) == 0


def test_patience_leaves_time_to_finish_locally():
    dpsa = scheduler(edge())
    task = Task(10, 0, NOW + 0.1)
    decision = dpsa.place(task, NOW)
    assert 2 * decision.edge_s < dpsa.patience_s(task, decision, NOW) < 0.1 - decision.local_s


def test_a_late_task_sidelines_only_a_silent_edge():
    view = edge()
    view.late(sent=NOW - 1)
    assert view.usable
    view.late(sent=NOW + 1)
    assert not view.usable


def test_the_edge_longest_unheard_is_probed():
    dpsa = scheduler(recent := edge("recent"), quiet := edge("quiet"))
    assert dpsa.edge_to_probe(NOW) is None
    recent.answered(recent.report, NOW + 1)
    assert dpsa.edge_to_probe(NOW + 1) is quiet


def crowded(view, share, slowdown=1):
    """An agent that offloads, and would have been this busy without."""
    dpsa = scheduler(view, local_capacity=4000)
    dpsa.pressure.spared(share - 0.3)
    dpsa.pressure.observe(0.3 / slowdown, 0.3 - 0.3 / slowdown, 1.0, NOW)
    return dpsa


def test_a_crowded_cpu_pays_for_a_slow_link_but_not_for_a_long_queue():
    assert crowded(edge(delay_s=0.01), 0.8).place(TASK, NOW).reason is Reason.LOCAL_FASTER
    assert crowded(edge(delay_s=0.01), 1.5).place(TASK, NOW).reason is Reason.FREES_CPU
    assert crowded(edge(delay_s=0.01, load=100), 1.5).place(TASK, NOW).reason is Reason.LOCAL_FASTER


def test_a_crowded_cpu_takes_no_work_for_the_sake_of_a_passing_queue_at_the_edge():
    dpsa = crowded(view := edge(delay_s=0.01), 2)
    assert dpsa.place(TASK, NOW).edge is view
    for since_empty_s, offloaded in ((0.02, True), (0.5, False)):
        view.answered(Load(100, 4000, 0.5), NOW + since_empty_s)
        assert (dpsa.place(TASK, NOW + since_empty_s).edge is not None) == offloaded


def test_a_message_too_is_slower_on_a_contested_core_and_may_spare_it_nothing():
    assert crowded(edge(delay_s=0.01), 2, slowdown=5).place(TASK, NOW).reason is Reason.LOCAL_FASTER


def test_the_relief_that_offloading_brings_does_not_end_it():
    dpsa = crowded(edge(delay_s=0.01), 1.5)
    for _ in range(4):
        assert all(dpsa.place(TASK, NOW).edge for _ in range(550))
        dpsa.pressure.observe(0.4, 0.0, 1.0, NOW)
