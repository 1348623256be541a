import pytest

from dohwatch_scheduler.decision import Task
from tests.scheduler.helpers import NOW, edge, scheduler


def chosen(near, due_s=1.0):
    far = [edge(f"far {number}", capacity=40_000) for number in range(3)]
    for view in far:
        view.near = False
    made = scheduler(near, *far, local_capacity=10)
    return {made.place(Task(32, 0, NOW + due_s), NOW).edge.near for _ in range(50)}


def test_the_own_zone_is_used_although_another_is_faster():
    assert chosen(edge(load=400)) == {True}


@pytest.mark.parametrize(("load", "usable", "due_s"), [(2000, True, 1), (0, False, 1), (400, True, 0.05)])
def test_other_zones_take_what_the_own_has_no_room_edge_or_time_for(load, usable, due_s):
    near = edge(load=load)
    near.usable = usable
    assert chosen(near, due_s) == {False}
