import pytest
from hypothesis import given
from hypothesis import strategies as st

from dohwatch_scheduler.estimates import Link, Pace
from dohwatch_scheduler.work_queue import WorkQueue


@given(st.lists(st.tuples(st.integers(1, 700), st.floats(0, 10))), st.floats(0, 10))
def test_every_task_leaves_once_in_deadline_order_and_load_returns_to_zero(tasks, now):
    queue = WorkQueue(1e-4)
    for number, (windows, due) in enumerate(tasks):
        queue.put(number, windows, due)
    assert queue.ahead(now) == sum(windows for windows, due in tasks if due <= now)
    order = queue.drop_overdue(now)
    assert all(tasks[number][1] < now for number in order)
    while batch := queue.start(now):
        assert len(batch.items) == 1 or batch.windows <= queue.batch_limit
        order += batch.items
        queue.finish(batch, now + 0.01)
    assert order == sorted(range(len(tasks)), key=lambda number: tasks[number][1])
    assert queue.load == queue.waiting == 0


def test_each_lane_takes_one_batch_and_running_work_counts_down():
    queue = WorkQueue(1e-3, lanes=2)
    for name in "abc":
        queue.put(name, 64, 5)
    assert [queue.start(0).items, queue.start(0).items, queue.start(0)] == [["a"], ["b"], None]
    assert queue.wait_s(9, 0.014) == pytest.approx((0.064 + 2 * 0.050) / 2)


def test_small_batches_predict_large_ones():
    queue = WorkQueue(1.0, overhead=3)
    queue.observe(1, 0.004, 0)
    assert queue.service_s(97) == pytest.approx(0.1)


def test_only_an_idle_queue_is_probed():
    queue = WorkQueue(1e-4)
    queue.observe(10, 1e-3, 10)
    assert (queue.probe_windows(10.1), queue.probe_windows(11)) == (0, 10)
    queue.put(None, 1, 12)
    assert queue.probe_windows(11) == 0


def steady(pace, seconds, start, end):
    for tick in range(start * 10, end * 10):
        pace.observe(1, seconds, tick / 10)


def test_a_slowdown_shows_within_two_seconds():
    pace = Pace(1)
    steady(pace, 0.002, 0, 5)
    steady(pace, 0.010, 5, 7)
    assert pace.value == pytest.approx(0.010, rel=0.1)


def test_a_minute_of_suspension_is_forgotten_within_three_seconds():
    pace = Pace(1)
    steady(pace, 0.002, 0, 5)
    pace.observe(1, 60, 65)
    steady(pace, 0.002, 65, 68)
    assert pace.value == pytest.approx(0.002, rel=0.2)


def test_a_link_separates_bandwidth_from_delay_despite_a_queued_sample():
    link = Link()
    link.observe(0, 0.010, 0)
    for nbytes in (1000, 50_000, 8000):
        link.observe(nbytes, 0.010 + nbytes / 1e6, 0)
    assert link.delay_s == pytest.approx(0.010)
    link.observe(1000, 0.050, 0)
    assert link.bytes_per_s == pytest.approx(1e6)


def test_probes_give_a_slow_link_another_chance():
    link = Link()
    link.observe(0, 0.001, 0)
    link.observe(1000, 0.1, 0)
    assert link.seconds(1000) == pytest.approx(0.1)
    link.observe(0, 0.001, 1)
    assert link.seconds(1000) < 0.002
