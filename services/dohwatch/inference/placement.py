"""Writes into each result where its work ran, and why."""

from typing import TypeVar

from dohwatch.detect.result import Result, Schedule
from dohwatch_scheduler.decision import Decision, Reason
from dohwatch_scheduler.paper import MS

Row = TypeVar("Row", bound=Result)

_UNSCHEDULED = Schedule(priority=0.0, d_local_ms=0.0, d_edge_ms=None, reason=Reason.NO_TAIL.value)


def account(results: list[Row], tasks: list[tuple[list[int], Decision]]) -> list[Row]:
    """Each task lists the positions of the results that it held a window of."""
    for result in results:
        result.placement, result.schedule = "local", _UNSCHEDULED
    # Local tasks first, so that a flow of which any part left the agent says so.
    for positions, decision in sorted(tasks, key=lambda task: task[1].edge is not None):
        placement = decision.placement
        schedule = Schedule(
            priority=round(decision.priority, 4),
            d_local_ms=round(decision.local_s * MS, 3),
            d_edge_ms=None if decision.edge_s is None else round(decision.edge_s * MS, 3),
            reason=decision.reason.value,
        )
        for position in positions:
            result = results[position]
            result.placement, result.schedule = placement, schedule
    return results
